#!/usr/bin/env bash
# Runs a command with the programs that hack/tools.sh installed on its PATH.
#
#   hack/with-tools.sh go test ./controllers/...
source "$(dirname "$0")/lib.sh"

(($# > 0)) || usage
exec "$@"
