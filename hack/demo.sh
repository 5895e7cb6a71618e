#!/usr/bin/env bash
# Runs Loopcar's main job on a local cluster, and removes the cluster unless KEEP=1.
#
#   hack/demo.sh [CHART IMAGE-ARCHIVE...]     by default, this checkout's chart and images
source "$(dirname "$0")/lib.sh"

cluster=$root/hack/cluster.sh
(($# != 1)) || usage
! "$cluster" status || die "a cluster is already running: end it with 'hack/cluster.sh down'"
if (($# == 0)); then
  cd "$root" || exit
  hack/images.sh bin/images
  set -- charts/loopcar bin/images/*.tar
fi

finish() {
  if [[ ${KEEP:-} == 1 ]]; then
    echo "The cluster is yours. Enter it with 'hack/cluster.sh run bash', and end it with 'hack/cluster.sh down'."
  else
    "$cluster" down
    echo "The cluster is gone. 'make demo KEEP=1' keeps it."
  fi
}

echo "1. Start a real Kubernetes node in namespaces of its own, and load the images."
trap finish EXIT
"$cluster" up
"$root/hack/demo/image.sh" | "$cluster" load /dev/stdin "${@:2}"
"$cluster" run "$root/hack/demo/scenario.sh" "$1"
