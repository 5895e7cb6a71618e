#!/usr/bin/env bash
# Installs Debian packages for their programs alone: their services are neither started nor enabled.
#
#   hack/tools/debian.sh PACKAGE...
source "$(dirname "$0")/../lib.sh"

(($# > 0)) || usage
mapfile -t packages < <(printf '%s\n' "$@" | sort -u)
if ((EUID != 0)); then
  say "Root is needed to install Debian's ${packages[*]}"
  as_root "$0" "$@"
  exit
fi
say "Installing Debian's ${packages[*]}"

# Packages ask this script before they start a service. An administrator's own is left alone.
policy=/usr/sbin/policy-rc.d
if [[ ! -e $policy ]]; then
  trap 'rm -f "$policy"' EXIT
  printf '#!/bin/sh\nexit 101\n' >"$policy"
  chmod +x "$policy"
fi

enabled_units() { find /etc/systemd/system -path '*.wants/*' -printf '%f\n' 2>/dev/null | sort -u || true; }

before=$(enabled_units)
apt=(apt-get -qq -o DPkg::Lock::Timeout=300)
"${apt[@]}" update >&2
DEBIAN_FRONTEND=noninteractive "${apt[@]}" install --yes --no-install-recommends --no-upgrade "${packages[@]}" >/dev/null

if [[ -d /run/systemd/system ]]; then
  comm -13 <(echo "$before") <(enabled_units) | xargs -r systemctl --quiet disable --now
fi
