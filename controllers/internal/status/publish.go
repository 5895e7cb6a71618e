package status

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/loopcar/loopcar/api/v1alpha1"
)

// +kubebuilder:rbac:groups=loopcar.io,resources=looppolicies/status,verbs=update
// +kubebuilder:rbac:groups=events.k8s.io,resources=events,verbs=create;patch

// How long after one write the next may follow, by what has changed. A stored
// time is cut to the second, hence the extra one.
const (
	afterPodsListed = 5 * time.Second
	afterNumbers    = 30*time.Second + time.Second
	afterNothing    = 4 * time.Minute
)

// due reports whether next differs enough from the stored status to be written now.
func due(stored, next v1alpha1.LoopPolicyStatus, now time.Time) bool {
	sameVerdict := func(a, b metav1.Condition) bool { return a.Status == b.Status && a.Reason == b.Reason }
	samePod := func(a, b v1alpha1.Problem) bool { return a.Pod == b.Pod && a.Reason == b.Reason }
	age := now.Sub(stored.LastUpdateTime.Time).Abs()
	switch {
	case stored.ObservedGeneration != next.ObservedGeneration, stored.Pods != next.Pods, stored.Loops.Total != next.Loops.Total,
		!slices.EqualFunc(stored.Conditions, next.Conditions, sameVerdict), !slices.Equal(reasons(stored), reasons(next)):
		return true
	case !slices.EqualFunc(stored.Problems, next.Problems, samePod):
		return age >= afterPodsListed
	case !equality.Semantic.DeepEqual(stored, next):
		return age >= afterNumbers
	default:
		return next.Pods.Selected > 0 && age >= afterNothing
	}
}

func reasons(status v1alpha1.LoopPolicyStatus) []string {
	var all []string
	for _, p := range status.Problems {
		all = append(all, p.Reason)
	}
	return slices.Compact(all)
}

// publish is the one place where status is written. The update carries the
// cached resource version, so a decision made on a stale status fails.
func (s *survey) publish(ctx context.Context, cached *v1alpha1.LoopPolicy) error {
	t, entry := s.tallies[cached.UID], s.ledger.policies[cached.UID]
	next := t.status(cached, entry.totals)
	ready := 0.0
	if meta.IsStatusConditionTrue(next.Conditions, v1alpha1.ConditionReady) {
		ready = 1
	}
	policyReady.WithLabelValues(cached.Namespace, cached.Name).Set(ready)
	if !due(cached.Status, next, s.now) {
		return nil
	}
	policy := cached.DeepCopy()
	policy.Status = next
	policy.Status.LastUpdateTime = metav1.Now()
	if err := s.client.Status().Update(ctx, policy); err != nil {
		return err
	}
	statusWrites.Inc()
	s.raise(policy, t, entry)
	return nil
}

// raise records one Event for each problem that is newly listed. The list is
// bounded, so a thousand pods with one fault raise ten Events.
func (s *survey) raise(policy *v1alpha1.LoopPolicy, t *tally, entry *policyEntry) {
	const action = "Assess"
	raised := map[problemKey]bool{}
	for _, f := range t.findings {
		key := problemKey{f.Pod, f.Reason}
		if !entry.raised[key] {
			if !slices.Contains(policy.Status.Problems, f.Problem) {
				continue
			}
			// Naming the pod as related keeps the recorder from folding several pods' Events into one.
			pod := &corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: policy.Namespace, Name: f.Pod}
			s.recorder.Eventf(policy, pod, corev1.EventTypeWarning, f.Reason, action, "pod %s: %s", f.Pod, f.Message)
		}
		raised[key] = true
	}
	if f := t.fault; f != nil {
		key := problemKey{reason: f.Reason}
		if !entry.raised[key] {
			s.recorder.Eventf(policy, nil, corev1.EventTypeWarning, f.Reason, action, "%s", f.Message)
		}
		raised[key] = true
	}
	entry.raised = raised
}
