# shellcheck shell=bash
# shellcheck disable=SC2034 # The scripts that source this use the variables.
# What the launcher's scripts agree on.
# shellcheck source=hack/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/../lib.sh"

state=/var/lib/loopcar-cluster
# Every pod's cgroup is under this one, apart from those of any other kubelet on the machine.
cgroup=loopcar-cluster

# These addresses exist only in the cluster's own network namespace.
node_ipv4=10.70.0.1 node_ipv6=fd70::1
pods_ipv4=10.71.0.0/24 pods_ipv6=fd71::/64
services_ipv4=10.72.0.0/16 services_ipv6=fd72::/112
api_service_ip=10.72.0.1

cgroup_v2() { [[ -e /sys/fs/cgroup/cgroup.controllers ]]; }

# await WHAT CMD... runs CMD until it succeeds.
await() {
  local what=$1 deadline=$((SECONDS + ${LOOPCAR_PATIENCE:-120}))
  shift
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < deadline)) || die "gave up waiting for $what; the logs are in $state/log"
    sleep 0.2
  done
}
