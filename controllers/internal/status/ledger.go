package status

import (
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/loopcar/loopcar/api/v1alpha1"
	"github.com/loopcar/loopcar/controllers/internal/inventory"
	"github.com/loopcar/loopcar/controllers/internal/poll"
)

// ledger is what one namespace's reconciles remember. A new leader starts it
// again from the policies' status, so totals survive and no Event is repeated.
type ledger struct {
	opened   time.Time
	pods     map[types.UID]*podEntry
	policies map[types.UID]*policyEntry
}

type podEntry struct {
	// last is the latest report that has been counted.
	last *poll.Report
	// behindSince is when the sidecar began to lag, on the revision in behindOn.
	behindSince time.Time
	behindOn    string
}

type policyEntry struct {
	name   string
	totals poll.Counters
	// raised holds the problems that have had their Event and have not ended.
	raised map[problemKey]bool
}

type problemKey struct{ pod, reason string }

// turn carries over the entries of the pods and policies that still exist, and opens the new ones.
func (l *ledger) turn(pods []*inventory.Pod, policies []v1alpha1.LoopPolicy) {
	podEntries := make(map[types.UID]*podEntry, len(pods))
	for _, pod := range pods {
		if podEntries[pod.UID] = l.pods[pod.UID]; podEntries[pod.UID] == nil {
			podEntries[pod.UID] = &podEntry{}
		}
	}
	policyEntries := make(map[types.UID]*policyEntry, len(policies))
	for i := range policies {
		p := &policies[i]
		if policyEntries[p.UID] = l.policies[p.UID]; policyEntries[p.UID] == nil {
			policyEntries[p.UID] = resume(p.Name, p.Status)
		}
	}
	l.pods, l.policies = podEntries, policyEntries
}

func resume(name string, status v1alpha1.LoopPolicyStatus) *policyEntry {
	entry := &policyEntry{name: name, raised: map[problemKey]bool{}, totals: poll.Counters{
		RejectedTasks:       status.Loops.RejectedTasks,
		SelectorRebuilds:    status.Loops.SelectorRebuilds,
		RejectedConnections: status.Connections.Rejected,
	}}
	for _, p := range status.Problems {
		entry.raised[problemKey{p.Pod, p.Reason}] = true
	}
	for _, c := range status.Conditions {
		entry.raised[problemKey{reason: c.Reason}] = true
	}
	return entry
}

// growth returns what a pod's counters have gained since it was last asked.
func (l *ledger) growth(pod *inventory.Pod, report *poll.Report) poll.Counters {
	if report == nil {
		return poll.Counters{}
	}
	entry := l.pods[pod.UID]
	last := entry.last
	entry.last = report
	switch {
	case last == nil && pod.CreationTimestamp.Time.Before(l.opened.Truncate(time.Second)):
		return poll.Counters{} // An earlier leader has counted these.
	case last == nil || !last.StartedAt.Equal(report.StartedAt):
		return report.Counters
	default:
		return combine(report.Counters, last.Counters, func(now, before int64) int64 { return max(now-before, 0) })
	}
}

// lag returns how long a sidecar has been behind without taking up any new revision.
func (l *ledger) lag(e evidence) time.Duration {
	entry := l.pods[e.pod.UID]
	if !e.behind() {
		entry.behindSince = time.Time{}
		return 0
	}
	if entry.behindSince.IsZero() || entry.behindOn != e.Report.Revision {
		entry.behindSince, entry.behindOn = e.now, e.Report.Revision
	}
	return e.now.Sub(entry.behindSince)
}

// advance adds a tally to the totals. They are never below what the live pods hold.
func (p *policyEntry) advance(t *tally) {
	p.totals = combine(combine(p.totals, t.growth, sum), t.live, func(total, live int64) int64 { return max(total, live) })
}

func combine(a, b poll.Counters, f func(a, b int64) int64) poll.Counters {
	return poll.Counters{
		RejectedTasks:       f(a.RejectedTasks, b.RejectedTasks),
		SelectorRebuilds:    f(a.SelectorRebuilds, b.SelectorRebuilds),
		RejectedConnections: f(a.RejectedConnections, b.RejectedConnections),
	}
}

// sum stops at the largest number that every JSON reader holds exactly.
func sum(a, b int64) int64 { return min(a+b, 1<<53) }
