#!/usr/bin/env bash
# Writes the cluster's keys and configuration files into its state directory.
source "$(dirname "$0")/lib.sh"

cd "$state" || exit
mkdir -p cni/{bin,conf}
mkdir -m 700 pki containerd kubelet

# certify NAME SUBJECT [OPENSSL-FLAG...]
certify() {
  openssl req -x509 -config /dev/null -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 365 \
    -keyout "pki/$1.key" -out "pki/$1.crt" -subj "$2" "${@:3}" 2>>log/openssl.log ||
    die "openssl failed: $(cat log/openssl.log)"
}
signed=(-CA pki/ca.crt -CAkey pki/ca.key)
certify ca /CN=loopcar-cluster -addext basicConstraints=critical,CA:TRUE -addext keyUsage=keyCertSign
certify admin /O=system:masters/CN=admin "${signed[@]}"
certify node /CN=node "${signed[@]}" -addext "subjectAltName=IP:$node_ipv4,IP:$api_service_ip,DNS:kubernetes.default.svc"
openssl ecparam -genkey -name prime256v1 -noout -out pki/service-accounts.key

cat >kubeconfig <<YAML
apiVersion: v1
kind: Config
clusters:
  - name: loopcar
    cluster:
      server: https://$node_ipv4:6443
      certificate-authority: $state/pki/ca.crt
users:
  - name: admin
    user:
      client-certificate: $state/pki/admin.crt
      client-key: $state/pki/admin.key
contexts:
  - name: loopcar
    context: {cluster: loopcar, user: admin}
current-context: loopcar
YAML
chmod 600 kubeconfig

# Pods are routed, not bridged: a bridge would need br_netfilter for Services to work.
for plugin in ptp host-local loopback; do
  ln -s "$(command -v "$plugin")" cni/bin/
done
cat >cni/conf/pods.conflist <<JSON
{
  "cniVersion": "0.4.0",
  "name": "pods",
  "plugins": [{
    "type": "ptp",
    "ipam": {
      "type": "host-local",
      "dataDir": "/run/cni-addresses",
      "ranges": [[{"subnet": "$pods_ipv4"}], [{"subnet": "$pods_ipv6"}]],
      "routes": [{"dst": "0.0.0.0/0"}, {"dst": "::/0"}]
    }
  }]
}
JSON

# containerd 2 reads this format too.
cat >containerd.toml <<TOML
version = 2
root = "$state/containerd"

[plugins."io.containerd.internal.v1.opt"]
path = "$state/containerd/opt"

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:local"
# Loading a profile would change the machine.
disable_apparmor = true
# Lowering an OOM score takes a capability that CI machines often withhold.
restrict_oom_score_adj = true

[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "$state/cni/bin"
conf_dir = "$state/cni/conf"
TOML

# Under version 2 the node sees its own cgroup as the root.
cgroup_v2 && pods_cgroup=/ || pods_cgroup=/$cgroup
cat >kubelet.yaml <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
tlsCertFile: $state/pki/node.crt
tlsPrivateKeyFile: $state/pki/node.key
authentication:
  x509: {clientCAFile: $state/pki/ca.crt}
cgroupDriver: cgroupfs
cgroupRoot: $pods_cgroup
podLogsDir: $state/log/pods
volumePluginDir: $state/kubelet/volume-plugins
resolvConf: ""
makeIPTablesUtilChains: false
# The machine is somebody's workstation: it may swap, and its disk may be nearly full.
failSwapOn: false
evictionHard: {memory.available: 100Mi}
imageGCHighThresholdPercent: 100
# With these the kubelet goes on when it may not raise its own limits.
oomScoreAdj: 0
featureGates: {KubeletInUserNamespace: true}
YAML
