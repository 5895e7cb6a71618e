#!/usr/bin/env bash
# The first process in the cluster's namespaces: it walls the node off and starts the daemons.
source "$(dirname "$0")/lib.sh"

(($$ == 1)) || die "only hack/cluster.sh may run this, in new namespaces"

# Under version 2 the node moves into its cgroup, and from then on sees nothing above it.
if cgroup_v2 && [[ ${1:-} != confined ]]; then
  echo 0 >"/sys/fs/cgroup/$cgroup/cgroup.procs"
  exec unshare --cgroup "$0" confined
fi

mount_cgroup_v2() {
  umount /sys/fs/cgroup
  mount -t cgroup2 cgroup2 /sys/fs/cgroup
  # Only a cgroup with no process of its own can hand controllers down.
  mkdir /sys/fs/cgroup/daemons
  echo 0 >/sys/fs/cgroup/daemons/cgroup.procs
  sed -E 's/[a-z]+/+&/g' /sys/fs/cgroup/cgroup.controllers >/sys/fs/cgroup/cgroup.subtree_control
}

hide_the_machine() {
  local path setting
  # unshare cut these mounts off from the machine's; the kubelet needs them shared among its containers.
  mount --make-rshared /
  for path in /run /var/log /var/lib/cni /var/lib/kubelet; do
    mkdir -p "$path"
    mount -t tmpfs tmpfs "$path"
  done
  # The kubelet insists on writing these, and no namespace holds them. It gets copies.
  for setting in vm/{overcommit_memory,panic_on_oom} kernel/{panic,panic_on_oops,keys/root_maxkeys,keys/root_maxbytes}; do
    path=$(mktemp -p /run)
    cat "/proc/sys/$setting" >"$path"
    mount --bind "$path" "/proc/sys/$setting"
  done
  echo node >/proc/sys/kernel/hostname
}

# A veth pair that leads nowhere carries the node's addresses, since pods need that driver anyway.
make_network() {
  echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad
  echo 1 | tee /proc/sys/net/ipv4/ip_forward >/proc/sys/net/ipv6/conf/all/forwarding
  ip -batch - <<COMMANDS
link set lo up
link add eth0 up type veth peer name nowhere
link set nowhere up
address add $node_ipv4/32 dev eth0
address add $node_ipv6/128 dev eth0 nodad
route add $services_ipv4 dev eth0
route add $services_ipv6 dev eth0
COMMANDS
}

daemon() { "$@" >"log/$1.log" 2>&1 & }

cd "$state" || exit
! cgroup_v2 || mount_cgroup_v2
hide_the_machine
make_network
touch /run/loopcar-node

daemon containerd --config containerd.toml
daemon etcd --data-dir /run/etcd
daemon kube-apiserver \
  --etcd-servers http://127.0.0.1:2379 \
  --advertise-address "$node_ipv4" \
  --service-cluster-ip-range "$services_ipv4,$services_ipv6" \
  --authorization-mode RBAC \
  --allow-privileged \
  --client-ca-file pki/ca.crt \
  --tls-cert-file pki/node.crt --tls-private-key-file pki/node.key \
  --kubelet-client-certificate pki/admin.crt --kubelet-client-key pki/admin.key \
  --kubelet-preferred-address-types InternalIP \
  --service-account-issuer https://kubernetes.default.svc \
  --service-account-key-file pki/service-accounts.key \
  --service-account-signing-key-file pki/service-accounts.key
await "the API server" kubectl get --raw /readyz

alone=(--kubeconfig kubeconfig --leader-elect=false --secure-port 0)
daemon kube-controller-manager "${alone[@]}" --root-ca-file pki/ca.crt
daemon kube-scheduler "${alone[@]}"
daemon kubelet --kubeconfig kubeconfig --config kubelet.yaml --root-dir "$state/kubelet" --node-ip "$node_ipv4,$node_ipv6"
await "the node" kubectl get node node
# The size of the conntrack table belongs to the machine, so kube-proxy must leave it alone.
daemon kube-proxy --kubeconfig kubeconfig --proxy-mode nftables --conntrack-max-per-core 0 \
  --oom-score-adj 0 --cluster-cidr "$pods_ipv4,$pods_ipv6"
wait
