#!/usr/bin/env bash
# A real one-node, dual-stack Kubernetes cluster that needs no Docker engine and no registry.
# It runs as root in namespaces of its own, with no route out and no DNS.
#
#   hack/cluster.sh up            get the programs that are missing, and start it
#   hack/cluster.sh load TAR...   load image archives; localhost/busybox:local is there already
#   hack/cluster.sh run CMD...    run a command inside, where kubectl and helm reach this cluster
#   hack/cluster.sh status        succeed if it is running
#   hack/cluster.sh down          end it and remove its state
source "$(dirname "$0")/cluster/lib.sh"

# The start time tells the cluster's first process from a later one with the same id.
identify() { awk '{print $1, $22}' "/proc/$1/stat"; }

init_pid() {
  local pid started
  read -r pid started 2>/dev/null <"$state/init" || return
  [[ $(identify "$pid" 2>/dev/null) == "$pid $started" ]] && echo "$pid"
}

status() { init_pid >/dev/null; }

stopped() { ! status; }

# A bare environment keeps the user's kubeconfig, Helm settings and proxies out of reach.
bare_env=(env -i -C "$PWD" "PATH=$root/bin:$PATH" "HOME=$state/home" "KUBECONFIG=$state/kubeconfig"
  "TERM=${TERM:-dumb}" "LOOPCAR_CACHE=$LOOPCAR_CACHE" "LOOPCAR_PATIENCE=${LOOPCAR_PATIENCE:-}")

run() {
  local pid
  pid=$(init_pid) || die "the cluster is not running: start it with 'hack/cluster.sh up'"
  nsenter --target "$pid" --mount --net --pid --uts --ipc "${bare_env[@]}" "$@"
}

load() {
  local archive
  for archive; do
    run ctr --namespace k8s.io images import - <"$archive" >/dev/null
  done
}

load_busybox() {
  "$root/hack/images/busybox.sh" "$state/busybox"
  "$root/hack/images/pack.sh" localhost/busybox:local "$state/busybox" | load /dev/stdin
  "$root/hack/images/pack.sh" localhost/pause:local "$state/busybox" /bin/sleep inf | load /dev/stdin
}

up() {
  stopped || die "the cluster is already running: end it with 'hack/cluster.sh down'"
  down
  mkdir -p "$state"/{home,log}
  "$root/hack/cluster/configure.sh"
  "$root/hack/cluster/cgroup.sh" create

  setsid "${bare_env[@]}" unshare --mount --net --pid --uts --ipc --fork --mount-proc \
    "$root/hack/cluster/init.sh" </dev/null >"$state/log/init.log" 2>&1 &
  await "the first process" pgrep --parent $!
  identify "$(pgrep --parent $!)" >"$state/init"

  await containerd run test -e /run/loopcar-node -a -S /run/containerd/containerd.sock
  load_busybox
  await "a ready node" run kubectl wait node --all --for=condition=Ready --timeout=0
  await "the controllers" run kubectl get serviceaccount/default configmap/kube-root-ca.crt
  await kube-proxy run curl --fail --max-time 1 --cacert "$state/pki/ca.crt" "https://$api_service_ip/livez"
}

# The kernel ends every process in a PID namespace with its first, and the mounts go with them.
down() {
  local pid
  if pid=$(init_pid); then
    kill -KILL "$pid"
    await "the cluster to end" stopped
  fi
  "$root/hack/cluster/cgroup.sh" remove
  rm -rf --one-file-system "$state"
}

[[ ${1:-} =~ ^(up|load|run|status|down)$ ]] || usage
[[ $1 != up ]] || "$root/hack/tools.sh" cluster
if ((EUID != 0)) && [[ $1 != status ]]; then
  [[ $1 != up ]] || say "Root is needed to run a kubelet and containers, so sudo is used from here on"
  as_root "$0" "$@"
else
  "$@"
fi
