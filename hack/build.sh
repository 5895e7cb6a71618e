#!/usr/bin/env bash
# Builds static, stripped programs that know their version. GOOS and GOARCH apply.
#
#   hack/build.sh DIR PACKAGE...
source "$(dirname "$0")/lib.sh"

(($# >= 2)) || usage
out=$(realpath --canonicalize-missing "$1")
CGO_ENABLED=0 go -C "$root" build -trimpath -o "$out/" \
  -ldflags "-s -w -X github.com/loopcar/loopcar/internal/version.stamped=$(version)" "${@:2}"
