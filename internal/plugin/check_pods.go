package plugin

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/loopcar/loopcar/api/v1alpha1"
	"github.com/loopcar/loopcar/internal/inject"
	"github.com/loopcar/loopcar/sidecar/health"
)

// checkPolicies repeats what only the operator can tell, such as a sidecar that a NetworkPolicy hides from it.
func (c *cluster) checkPolicies(ctx context.Context, namespace string) []finding {
	policies, err := c.policies(ctx, namespace)
	if err != nil {
		return []finding{unchecked("policies", err)}
	}
	var findings []finding
	passing := []string{v1alpha1.ReasonNoPods, v1alpha1.ReasonPodsStarting, v1alpha1.ReasonUpdating}
	for _, p := range policies {
		subject := "policy " + p.Namespace + "/" + p.Name
		switch ready := meta.FindStatusCondition(p.Status.Conditions, v1alpha1.ConditionReady); {
		case ready == nil || p.Status.ObservedGeneration != p.Generation:
			findings = append(findings, warned.of(subject, "the operator has not seen its latest change"))
		case ready.Status == metav1.ConditionTrue:
		case slices.Contains(passing, ready.Reason):
			findings = append(findings, warned.of(subject, "%s: %s", ready.Reason, ready.Message))
		default:
			findings = append(findings, failed.of(subject, "%s: %s", ready.Reason, ready.Message))
		}
	}
	return summed(findings, "policies", "ready", len(policies)-len(findings), len(policies), namespace)
}

func (c *cluster) checkSidecars(ctx context.Context, namespace, selector string) []finding {
	pods, err := c.pods(ctx, namespace, injected, selector)
	if err != nil {
		return []finding{unchecked("sidecars", err)}
	}
	pods = slices.DeleteFunc(pods, func(pod corev1.Pod) bool { return pod.DeletionTimestamp != nil })
	var findings []finding
	healthy := 0
	for _, v := range forEach(pods, func(pod *corev1.Pod) sidecarVerdict { return c.checkSidecar(ctx, pod) }) {
		if v.healthy {
			healthy++
		}
		findings = append(findings, v.findings...)
	}
	// A missing permission is the same for every pod of a namespace.
	return summed(slices.Compact(findings), "sidecars", "healthy", healthy, len(pods), namespace)
}

type sidecarVerdict struct {
	healthy  bool
	findings []finding
}

func (c *cluster) checkSidecar(ctx context.Context, pod *corev1.Pod) sidecarVerdict {
	subject := "pod " + pod.Namespace + "/" + pod.Name
	report, err := fetch[health.Report](ctx, c.sidecars, pod, health.PathHealth)
	v := sidecarVerdict{healthy: err == nil && report.Healthy}
	add := func(f finding) { v.findings = append(v.findings, f) }
	const look = "kubectl -n %s describe pod %s, and kubectl -n %[1]s logs %[2]s -c %[3]s"
	switch {
	case isPermission(err):
		add(unchecked("sidecars", err))
	case errors.Is(err, errStarting):
		add(warned.of(subject, "%v", err))
	case err != nil:
		add(failed.of(subject, "%v", err).do(look, pod.Namespace, pod.Name, inject.ContainerName))
	default:
		// A problem's message says what to do.
		for _, p := range report.Problems {
			o := warned
			if !report.Healthy && p.Reason.Unhealthy() {
				o = failed
			}
			add(o.of(subject, "%s: %s", p.Reason, p.Message))
		}
		if !report.Healthy && count(v.findings, failed) == 0 {
			add(failed.of(subject, "the sidecar is unhealthy").do(look, pod.Namespace, pod.Name, inject.ContainerName))
		}
	}
	return v
}

// summed ends the findings about a kind of object with their total.
func summed(findings []finding, subject, state string, good, all int, namespace string) []finding {
	o := passed
	if good < all {
		o = warned
	}
	return append(findings, o.of(subject, "%d of %d are %s %s", good, all, state, where(namespace)))
}
