# shellcheck shell=bash
# Sourced by every script here: where things are, and how to speak to the user.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# Outside the checkout, so that every clone shares one set of tools.
export LOOPCAR_CACHE=${LOOPCAR_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/loopcar}

# Our tools come first, since we install only what PATH lacks or has in the wrong version.
# Then come the places where distributions keep daemons, CNI plugins and PostgreSQL.
[[ $PATH == "$LOOPCAR_CACHE/bin:"* ]] || PATH=$LOOPCAR_CACHE/bin:$PATH
for dir in /usr/sbin /sbin /opt/cni/bin /usr/lib/cni /usr/libexec/cni /usr/lib/postgresql/*/bin; do
  [[ ! -d $dir || :$PATH: == *":$dir:"* ]] || PATH=$PATH:$dir
done
unset dir

say() { printf '%s\n' "$*" >&2; }

die() {
  say "error: $*"
  exit 1
}

have() { command -v "$1" >/dev/null; }

# usage prints the comment at the top of the calling script.
usage() {
  sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0" >&2
  exit 2
}

# as_root CMD... runs CMD as root, with our PATH and settings.
as_root() {
  if ((EUID == 0)); then
    "$@"
    return
  fi
  have sudo || die "this needs root, and there is no sudo"
  sudo env "PATH=$PATH" "LOOPCAR_CACHE=$LOOPCAR_CACHE" "$@"
}

# version prints the release being built. It is also the tag that the chart gives its images.
version() {
  sed -n 's/^appVersion: *"\{0,1\}\([^"]*\).*/\1/p' "$root/charts/loopcar/Chart.yaml"
}

# machine_arch prints this machine's architecture as Go and container images name it.
machine_arch() {
  case $(uname -m) in
    x86_64) echo amd64 ;;
    aarch64 | arm64) echo arm64 ;;
    *) die "unsupported architecture $(uname -m)" ;;
  esac
}
