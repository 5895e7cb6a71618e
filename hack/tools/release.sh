#!/usr/bin/env bash
# Installs one program from its maker's release, which must have the digest pinned in releases.txt.
#
#   hack/tools/release.sh PROGRAM [LIST]
source "$(dirname "$0")/../lib.sh"

(($# > 0)) || usage
program=$1 list=${2:-$root/hack/tools/releases.txt}
arch=$(machine_arch)

read -r _ _ url digest < <(awk -v program="$program" -v arch="$arch" \
  '$2 == arch && index("," $1 ",", "," program ",")' "$list") ||
  die "$program is not on PATH: install it with this system's package manager"

download=$LOOPCAR_CACHE/releases/${digest#*:}
mkdir -p "$LOOPCAR_CACHE"/{bin,releases}
work=$(mktemp -d "$LOOPCAR_CACHE/releases/work.XXXXXX")
trap 'rm -rf "$work"' EXIT

if [[ ! -e $download ]]; then
  have curl || die "curl is needed to download $url"
  say "Installing $url into $LOOPCAR_CACHE"
  curl --fail --silent --show-error --location --retry 3 --output "$work/download" "$url" ||
    die "could not download $url"
  read -r actual _ < <("${digest%%:*}sum" <"$work/download")
  [[ $actual == "${digest#*:}" ]] || die "$url has the checksum $actual, not the pinned $digest"
  mv "$work/download" "$download"
fi

case $url in
  *.tar.gz | *.tgz)
    member=$(tar -tzf "$download" | grep -E "(^|/)$program\$") || die "$url holds no $program"
    tar -xzOf "$download" "$member" >"$work/$program"
    ;;
  *) cp "$download" "$work/$program" ;;
esac
chmod +x "$work/$program"
mv "$work/$program" "$LOOPCAR_CACHE/bin/"
