package inject_test

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/loopcar/loopcar/api/v1alpha1"
	"github.com/loopcar/loopcar/internal/inject"
)

func TestDecide(t *testing.T) {
	const (
		on      = "{loopcar.io/inject: enabled}"
		ambient = "{loopcar.io/inject: enabled, istio.io/dataplane-mode: ambient}"
	)
	for _, c := range []struct {
		namespace, pod string
		want           inject.Reason
	}{
		{"{}", "{}", inject.NotRequested},
		{"{loopcar.io/inject: 'true'}", "{}", inject.NotRequested},
		{"{}", "spec: {hostNetwork: true}", inject.NotRequested},
		{on, "{}", inject.NamespaceEnabled},
		{"{loopcar.io/inject: disabled}", "metadata: {labels: " + on + "}", inject.PodEnabled},
		{on, "metadata: {labels: {loopcar.io/inject: disabled}}", inject.OptedOut},
		{on, "metadata: {namespace: kube-system}", inject.SystemNamespace},
		{on, "metadata: {annotations: {kubernetes.io/config.mirror: x}}", inject.StaticPod},
		{on, "spec: {hostNetwork: true}", inject.HostNetwork},
		{on, "spec: {os: {name: windows}}", inject.Windows},
		{on, "spec: {os: {name: linux}}", inject.NamespaceEnabled},
		{on, "spec: {nodeSelector: {kubernetes.io/os: windows}}", inject.Windows},
		{on, `spec: {affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution:
			{nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/os, operator: In, values: [windows]}]}]}}}}`, inject.Windows},
		{on, "spec: {containers: [{name: istio-proxy}]}", inject.OtherProxy},
		{on, "spec: {initContainers: [{name: linkerd-init}]}", inject.OtherProxy},
		{ambient, "{}", inject.OtherProxy},
		{ambient, "metadata: {labels: {istio.io/dataplane-mode: none}}", inject.NamespaceEnabled},
		{on, "spec: {containers: [{name: loopcar}]}", inject.NameConflict},
		{on, "spec: {initContainers: [{name: loopcar}]}", inject.NameConflict},
		{on, "spec: {volumes: [{name: loopcar-config}]}", inject.NameConflict},
		{on, "spec: {containers: [{ports: [{containerPort: 15490}]}]}", inject.PortConflict},
		{on, "spec: {containers: [{ports: [{containerPort: 15490, protocol: UDP}]}]}", inject.NamespaceEnabled},
	} {
		if got := inject.Decide(parse[*corev1.Pod](c.pod), parse[map[string]string](c.namespace)); got.Reason != c.want || got.Message == "" || !slices.Contains(inject.Reasons(), got.Reason) {
			t.Errorf("%s in %s: got %v, want %s", c.pod, c.namespace, got, c.want)
		}
	}
}

func TestResolveMode(t *testing.T) {
	const transparent, explicit = v1alpha1.ModeTransparent, v1alpha1.ModeExplicit
	for _, c := range []struct {
		unlabelled, label inject.PodSecurity
		asked, want       v1alpha1.Mode
		conflict          bool
	}{
		{inject.Privileged, "", "", transparent, false},
		{inject.Privileged, "", explicit, explicit, false},
		{inject.Privileged, inject.Baseline, v1alpha1.ModeAuto, explicit, false},
		{inject.Privileged, inject.Restricted, transparent, explicit, true},
		{inject.Baseline, "", "", explicit, false},
		{inject.Baseline, "", transparent, explicit, true},
		{inject.Restricted, inject.Privileged, v1alpha1.ModeAuto, transparent, false},
	} {
		got, conflict := inject.Settings{DefaultPodSecurity: c.unlabelled}.ResolveMode(c.asked, map[string]string{inject.PodSecurityLabel: string(c.label)})
		if got != c.want || (conflict != "") != c.conflict {
			t.Errorf("%+v: got %s, %q", c, got, conflict)
		}
	}
}
