#!/usr/bin/env bash
# Writes the image of the demo's client and server, localhost/loopcar-demo:local, to standard output.
source "$(dirname "$0")/../lib.sh"

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
chmod 755 "$work"
CGO_ENABLED=0 go -C "$root" build -trimpath -ldflags '-s -w' -o "$work/app" ./hack/demo/app
chmod 755 "$work/app"
"$root/hack/images/pack.sh" localhost/loopcar-demo:local "$work" /app
