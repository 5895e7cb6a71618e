#!/usr/bin/env bash
# The demo from its second step on. It checks all that it claims, and fails if anything is not so.
#
#   hack/cluster.sh run hack/demo/scenario.sh CHART
source "$(dirname "$0")/../cluster/lib.sh"

(($# == 1)) || usage
[[ ${KUBECONFIG:-} == "$state/kubeconfig" ]] || die "this runs only in the local cluster, under 'hack/cluster.sh run'"
manifests=$(dirname "$0")

step() { printf '\n%s\n' "$*"; }

show() {
  echo "   \$ $*"
  "$@" | sed 's/^/   /'
}

now_ms() { echo $((${EPOCHREALTIME//[!0-9]/} / 1000)); }

policy() { kubectl -n demo get looppolicy demo -o "jsonpath=$1"; }

# pods SELECTOR JSONPATH prints a line for each pod.
pods() { kubectl -n demo get pods -l "$1" -o "jsonpath={range .items[*]}$2{'\n'}{end}"; }

# sidecar IP PATH asks a sidecar's admin endpoint, and takes the spaces out of its JSON.
sidecar() { curl --fail --silent --max-time 2 "http://$1:15490$2" | tr -d ' \n'; }

# relayed APP DIRECTION prints how many request bytes that app's sidecars have relayed in that direction.
relayed() {
  local ip total=0 port="\"direction\":\"$2\",\"port\":8080,"
  for ip in $(pods "app=$1" '{.status.podIP}'); do
    [[ $(sidecar "$ip" /ports) =~ $port(.*) && ${BASH_REMATCH[1]} =~ \"requestBytes\":([0-9]+) ]] &&
      total=$((total + BASH_REMATCH[1]))
  done
  echo "$total"
}

verified() { kubectl -n demo logs deployment/client -c client --tail 1 | cut -d ' ' -f 1; }

verified_beyond() { (($(verified) > $1)); }

status_is() { [[ $(policy '{.status.observedGeneration} {.status.pods.updated} {.status.loops.total} {.status.conditions[?(@.type=="Ready")].status}') == "$*" ]]; }

reports_connections() { (($(policy '{.status.connections.active}') >= 16)); }

# A configuration is applied whole or not at all, so three workers mean that all of it is in force.
all_have_three_workers() {
  local ip
  for ip in "${ips[@]}"; do
    (($(sidecar "$ip" /health | grep -o '"role":"worker"' | wc -l) == 3)) || return
  done
}

# within MS WHAT CMD... waits for CMD to succeed, and fails unless that is within MS of the change.
within() {
  await "the change to be $2" "${@:3}"
  local took=$(($(now_ms) - changed))
  ((took <= $1)) || die "the change was $2 after $took ms, which is more than $1 ms"
  echo "   It was $2 within $took ms."
}

step "2. Install the operator, which makes its own webhook certificate."
show helm install loopcar "$1" -n loopcar-system --create-namespace --wait

step "3. Label a namespace, and apply a policy and an ordinary server and client. Each pod gains a sidecar."
kubectl create namespace demo >/dev/null
show kubectl label namespace demo loopcar.io/inject=enabled
show kubectl -n demo apply -f "$manifests/policy.yaml" -f "$manifests/server.yaml"
kubectl -n demo rollout status deployment/server --timeout 120s >/dev/null
await "the Service" busybox nc -w 1 "$(kubectl -n demo get service server -o 'jsonpath={.spec.clusterIP}')" 8080 </dev/null
show kubectl -n demo apply -f "$manifests/client.yaml"
kubectl -n demo rollout status deployment/client --timeout 120s >/dev/null
show kubectl -n demo get pods

step "4. The client sends checksummed requests through the Service, and the event loops at both ends relay them."
await "the client's traffic" verified_beyond 100
show kubectl -n demo logs deployment/client -c client --tail 1
outbound=$(relayed client outbound) inbound=$(relayed server inbound)
((outbound >= 100 << 16 && inbound >= 100 << 16)) || die "traffic went round the sidecars: $outbound bytes out, $inbound in"
echo "   The sidecars relayed $((outbound >> 20)) MiB outbound at the client and $((inbound >> 20)) MiB inbound at the servers."

step "5. The policy's status is what the sidecars report. Its traffic figures are refreshed every 30 s."
await "a ready policy" status_is 1 3 3 True
await "the connections to show in status" reports_connections
show kubectl -n demo get looppolicy

step "6. Change the worker count, the rebuild threshold and a queue limit, under traffic."
mapfile -t ips < <(pods app '{.status.podIP}')
show kubectl -n demo apply -f "$manifests/policy-retuned.yaml"
changed=$(now_ms)
within 2000 "in force in every sidecar" all_have_three_workers
within 5000 "in the policy's status" status_is 2 3 9 True
show kubectl -n demo get looppolicy
await "more traffic" verified_beyond $(($(verified) + 100))
# The client exits at its first broken connection or wrong byte.
restarts=$(pods app '{.status.initContainerStatuses[*].restartCount}{.status.containerStatuses[*].restartCount}' | tr -d '\n')
[[ $restarts == 000000 ]] || die "a container restarted: $(kubectl -n demo get pods)"
echo "   No container restarted and no connection broke, in $(verified) verified requests."
echo
