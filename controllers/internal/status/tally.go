package status

import (
	"fmt"
	"math"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/loopcar/loopcar/api/v1alpha1"
	"github.com/loopcar/loopcar/controllers/internal/poll"
)

// tally sums up the pods of one policy.
type tally struct {
	pods               v1alpha1.PodCounts
	starting, updating int32
	loops              v1alpha1.LoopStatus
	connections        v1alpha1.ConnectionStatus
	workers            int32
	utilization        float64
	lag                time.Duration
	findings           []finding
	// live is the sum of the counters that sidecars hold now, and growth what they gained since the last tally.
	live, growth poll.Counters
	// fault is what is wrong with the policy itself, whatever its pods.
	fault *finding
}

func (t *tally) add(a assessment) {
	one := func(counter *int32, holds bool) {
		if holds {
			*counter++
		}
	}
	t.pods.Selected++
	one(&t.pods.Injected, a.injected)
	one(&t.pods.Updated, a.updated)
	one(&t.pods.Healthy, a.healthy)
	one(&t.pods.Outdated, a.outdated)
	one(&t.starting, a.starting)
	one(&t.updating, a.updating)
	t.findings = append(t.findings, a.findings...)
	if r := a.report; r != nil {
		t.loops.Total += r.Loops
		t.loops.Stalled += r.Stalled
		t.loops.PendingTasks += r.PendingTasks
		t.workers += r.Workers
		t.utilization += r.Utilization
		t.lag = max(t.lag, r.LagP99)
		t.connections.Active += r.Active
		t.connections.Pending += r.Pending
		t.live = combine(t.live, r.Counters, sum)
	}
}

// status returns the policy's next status, given its totals.
func (t *tally) status(policy *v1alpha1.LoopPolicy, totals poll.Counters) v1alpha1.LoopPolicyStatus {
	slices.SortFunc(t.findings, compareFindings)
	s := v1alpha1.LoopPolicyStatus{
		ObservedGeneration: policy.Generation,
		LastUpdateTime:     policy.Status.LastUpdateTime,
		Conditions:         slices.Clone(policy.Status.Conditions),
		Pods:               t.pods,
		Loops:              t.loops,
		Connections:        t.connections,
		Problems:           shortlist(t.findings),
	}
	s.Loops.RejectedTasks, s.Loops.SelectorRebuilds = totals.RejectedTasks, totals.SelectorRebuilds
	s.Connections.Rejected = totals.RejectedConnections
	if t.workers > 0 {
		s.Loops.UtilizationPercent = int32(math.Round(t.utilization / float64(t.workers)))
		s.Loops.LagP99 = v1alpha1.Duration(t.lag.Round(time.Microsecond).String())
	}
	applied, healthy := t.applied(), t.healthy()
	for _, c := range []metav1.Condition{applied, healthy, ready(applied, healthy)} {
		c.ObservedGeneration = policy.Generation
		meta.SetStatusCondition(&s.Conditions, c)
	}
	return s
}

func (t *tally) applied() metav1.Condition {
	const kind = v1alpha1.ConditionApplied
	if t.fault != nil {
		return metav1.Condition{Type: kind, Status: metav1.ConditionFalse, Reason: t.fault.Reason, Message: t.fault.Message}
	}
	c, found := t.worst(kind, func(e effect) metav1.ConditionStatus { return e.applied })
	switch {
	case found && (c.Status == metav1.ConditionFalse || t.updating == 0):
		return c
	case t.updating > 0:
		return metav1.Condition{
			Type: kind, Status: metav1.ConditionFalse, Reason: v1alpha1.ReasonUpdating,
			Message: fmt.Sprintf("%d of %d pods have yet to report the current settings", t.updating, t.pods.Selected),
		}
	default:
		return t.holds(kind, fmt.Sprintf("%d of %d pods run the current settings", t.pods.Updated, t.pods.Selected))
	}
}

func (t *tally) healthy() metav1.Condition {
	if c, found := t.worst(v1alpha1.ConditionHealthy, func(e effect) metav1.ConditionStatus { return e.healthy }); found {
		return c
	}
	return t.holds(v1alpha1.ConditionHealthy, fmt.Sprintf("%d of %d sidecars report good health", t.pods.Healthy, t.pods.Injected))
}

// worst returns the condition as the worst finding that bears on it has it. False outranks Unknown.
func (t *tally) worst(kind string, bearing func(effect) metav1.ConditionStatus) (metav1.Condition, bool) {
	for _, status := range []metav1.ConditionStatus{metav1.ConditionFalse, metav1.ConditionUnknown} {
		first := slices.IndexFunc(t.findings, func(f finding) bool { return bearing(f.effect) == status })
		if first < 0 {
			continue
		}
		f, others := t.findings[first], 0
		for _, other := range t.findings[first+1:] {
			if other.Reason == f.Reason {
				others++
			}
		}
		who := "pod " + f.Pod
		if others > 0 {
			who += fmt.Sprintf(" and %d more", others)
		}
		return metav1.Condition{Type: kind, Status: status, Reason: f.Reason, Message: who + ": " + f.Message}, true
	}
	return metav1.Condition{}, false
}

// holds returns a true condition. Pods that are starting do not make it false, or every rollout would.
func (t *tally) holds(kind, message string) metav1.Condition {
	c := metav1.Condition{Type: kind, Status: metav1.ConditionTrue, Reason: v1alpha1.ReasonSucceeded, Message: message}
	switch {
	case t.pods.Selected == 0:
		c.Reason = v1alpha1.ReasonNoPods
		c.Message = "no running pod both matches the selector and asks for the sidecar, by the label loopcar.io/inject=enabled on itself or its namespace"
	case t.starting > 0:
		c.Reason, c.Message = v1alpha1.ReasonPodsStarting, fmt.Sprintf("%s, and %d are starting", message, t.starting)
	}
	return c
}

// ready repeats the worse of the two conditions. Between equals, ill health is the more urgent.
func ready(applied, healthy metav1.Condition) metav1.Condition {
	c := healthy
	if healthy.Status != metav1.ConditionFalse && applied.Status == metav1.ConditionFalse ||
		healthy.Status == metav1.ConditionTrue && applied.Status == metav1.ConditionUnknown {
		c = applied
	}
	c.Type = v1alpha1.ConditionReady
	return c
}
