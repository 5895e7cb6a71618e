package plugin

import (
	"strings"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/cert"

	"github.com/loopcar/loopcar/api/v1alpha1"
	"github.com/loopcar/loopcar/internal/install"
	"github.com/loopcar/loopcar/sidecar/health"
)

func (r *rig) testCheckInstall(t *testing.T) {
	r.run(t, "check").wants(0).golden("check.txt")
	r.run(t, "check -n shop -l app=db -o yaml").wants(0, "^- message: 1 of 1 are healthy in namespace shop\n  outcome: ok\n  subject: sidecars$")
	r.run(t, "check -n kube-system").wants(0, "a dry-run pod in namespace default got the sidecar")
	r.run(t, "check -n nowhere").wants(1, `a dry-run pod was refused: namespaces "nowhere" not found`)
	ok(t, r.Create(t.Context(), &corev1.Namespace{ObjectMeta: named("", "strict")}))
	r.patch(t, &corev1.Namespace{ObjectMeta: named("", "strict")}, "metadata: {labels: {pod-security.kubernetes.io/enforce: restricted}}")
	r.run(t, "check -n strict").wants(0, "a dry-run pod in namespace strict got the sidecar")
	r.run(t, "top -n strict --once --interval=100ms").wants(0, "No pods")

	operator := &appsv1.Deployment{ObjectMeta: named(operatorNamespace, install.DeploymentName)}
	r.patch(t, operator, "status: {availableReplicas: 0}")
	r.run(t, "check").wants(1, "^failed +operator: 0 of 2 replicas .*\n +to fix: kubectl -n loopcar-system describe")
	r.patch(t, operator, "status: {availableReplicas: 1}")
	r.run(t, "check").wants(0, "^warning +operator: 1 of 2 replicas")
	r.patch(t, operator, "status: {availableReplicas: 2}")

	lease := &coordinationv1.Lease{ObjectMeta: named(operatorNamespace, install.LeaseName)}
	r.patch(t, lease, "spec: {renewTime: '2020-01-01T00:00:00.000000Z'}")
	r.run(t, "check").wants(1, "^failed +operator: no replica is the leader")
	r.patch(t, lease, "spec: {renewTime: '2200-01-01T00:00:00.000000Z'}")
}

func (r *rig) testBrokenSidecars(t *testing.T) {
	r.namespace(t, "ward")
	r.pod(t, "ward", "well")
	r.setState(t, r.pod(t, "ward", "crashing"), "waiting: {reason: CrashLoopBackOff}")
	r.setState(t, r.pod(t, "ward", "new"), "waiting: {reason: PodInitializing}")
	r.patch(t, r.pod(t, "ward", "finished"), "status: {phase: Succeeded}")
	r.pod(t, "ward", "deaf")
	r.node.sidecars.Delete("ward/deaf")
	slow, full := r.pod(t, "ward", "slow"), r.pod(t, "ward", "full")
	r.answer(slow, sidecar(slow, health.Problem{Reason: health.CPUThrottled, Message: "raise the CPU limit\nok   forged"}))
	r.answer(full, sidecar(full, health.Problem{Reason: health.ConnectionsRefused, Message: "port 80 is at its limit"}))
	for name, ready := range map[string]string{"good": "'True', reason: Succeeded", "hidden": "Unknown, reason: SidecarUnreachable", "unseen": ""} {
		p := &v1alpha1.LoopPolicy{ObjectMeta: named("ward", name)}
		if ok(t, r.Create(t.Context(), p)); ready != "" {
			r.patch(t, p, "status: {observedGeneration: 1, conditions: [{type: Ready, status: "+ready+
				", message: look for a NetworkPolicy, lastTransitionTime: '2020-01-01T00:00:00Z'}]}")
		}
	}
	r.run(t, "check -n ward").wants(1).golden("check-broken.txt")
	r.run(t, "top -n ward --once --interval=100ms").wants(0).golden("top-broken.txt")
}

func (r *rig) testWebhookDown(t *testing.T) {
	r.webhook.Close()
	ok(t, r.Delete(t.Context(), &corev1.Secret{ObjectMeta: named(operatorNamespace, install.SecretName)}))
	r.run(t, "check -n shop").wants(1, "^failed +webhook: .*failed calling webhook.*\n +to fix: see that the operator runs", "^failed +certificate: there is no Secret")
	r.run(t, "check --server="+r.webhook.URL).wants(1, `\Afailed +cluster: .*refused\n +to fix: .*\nerror: 1 of 1 checks failed\n\z`)
}

func TestVersions(t *testing.T) {
	for version, want := range map[string]outcome{"v1.32.9": failed, "v1.33.0-eks-1552ad0": passed, "v1.100.1+k3s1": passed, "": failed} {
		if got := judgeVersion(version); got.Outcome != want {
			t.Errorf("%q: got %v, want %s", version, got, want)
		}
	}
}

func TestCertificates(t *testing.T) {
	ours, _, err := cert.GenerateSelfSignedCertKey("hook.system.svc", nil, nil) // good for a year
	ok(t, err)
	other, _, err := cert.GenerateSelfSignedCertKey("hook.other.svc", nil, nil)
	ok(t, err)
	for _, c := range []struct {
		served, bundle []byte
		days           int
		outcome        outcome
		message        string
	}{
		{ours, ours, 0, passed, "valid until"},
		{ours, append(other, ours...), 0, passed, "valid until"},
		{ours, ours, 350, warned, "should have been renewed"},
		{ours, ours, 370, failed, "expired"},
		{ours, other, 0, failed, "unknown authority"},
		{other, other, 0, failed, "not hook.system.svc"},
		{ours, nil, 0, failed, "no caBundle"},
		{nil, ours, 0, failed, "does not contain any valid"},
	} {
		webhooks := []admissionv1.MutatingWebhook{{ClientConfig: admissionv1.WebhookClientConfig{
			CABundle: c.bundle, Service: &admissionv1.ServiceReference{Namespace: "system", Name: "hook"},
		}}}
		if got := judgeCertificate(c.served, webhooks, time.Now().AddDate(0, 0, c.days)); got.Outcome != c.outcome || !strings.Contains(got.Message, c.message) {
			t.Errorf("got %v, want %s: %s", got, c.outcome, c.message)
		}
	}
}
