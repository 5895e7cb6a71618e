package poll

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/loopcar/loopcar/sidecar/health"
)

// Report is the part of a sidecar's answer that status needs. Every number is
// in a sane range, and every text is short and printable. It never changes once made.
type Report struct {
	StartedAt time.Time
	Revision  string
	Healthy   bool
	Draining  bool
	// Problems has each reason once.
	Problems []health.Problem

	Loops, Workers, Stalled int32
	// Utilization is the sum of the workers' percentages.
	Utilization float64
	LagP99      time.Duration

	PendingTasks, Active, Pending int64
	Counters                      Counters
}

// Counters only grow while one sidecar process lives.
type Counters struct {
	RejectedTasks, SelectorRebuilds, RejectedConnections int64
}

const (
	maxProblems = 16
	// maxCount leaves room to add up any number of pods.
	maxCount = 1 << 40
	maxLag   = time.Hour
	// unnamedReason stands in for a reason that is missing, or not fit for a condition.
	unnamedReason health.Reason = "Unhealthy"
)

var reasonPattern = regexp.MustCompile(`^[A-Z][A-Za-z0-9]{0,63}$`)

func summarize(full *health.Report) *Report {
	r := &Report{
		StartedAt: full.StartedAt,
		Revision:  Printable(full.Revision),
		Healthy:   full.Healthy,
		Draining:  full.Draining,
		Active:    count(full.Connections.Active),
		Pending:   count(full.Connections.Pending),
		Counters:  Counters{count(full.Totals.RejectedTasks), count(full.Totals.SelectorRebuilds), count(full.Connections.Rejected)},
	}
	for _, loop := range full.Loops {
		r.Loops++
		if loop.Stalled {
			r.Stalled++
		}
		if loop.Role == health.Worker {
			r.Workers++
			r.Utilization += min(max(loop.UtilizationPercent, 0), 100)
		}
		r.LagP99 = max(r.LagP99, time.Duration(min(max(loop.LagP99Seconds, 0), maxLag.Seconds())*float64(time.Second)))
		r.PendingTasks = min(r.PendingTasks+count(loop.PendingTasks), maxCount)
	}
	for _, p := range full.Problems {
		if !reasonPattern.MatchString(string(p.Reason)) {
			p.Reason = unnamedReason
		}
		if len(r.Problems) < maxProblems && !slices.ContainsFunc(r.Problems, func(q health.Problem) bool { return q.Reason == p.Reason }) {
			r.Problems = append(r.Problems, health.Problem{Reason: p.Reason, Message: cmp.Or(Printable(p.Message), "read the sidecar's log")})
		}
	}
	if !r.Healthy && !slices.ContainsFunc(r.Problems, func(p health.Problem) bool { return p.Reason.Unhealthy() }) {
		r.Problems = append(r.Problems, health.Problem{Reason: unnamedReason, Message: "the sidecar reports ill health without a reason; read its log"})
	}
	return r
}

func count[T int | uint64](n T) int64 { return int64(min(max(n, 0), maxCount)) }

// maxText is the length in bytes that the CRD allows a problem's message.
const maxText = 512

// Printable makes text fit for status, an Event and a terminal.
func Printable(text string) string {
	if len(text) > maxText {
		text = strings.ToValidUTF8(text[:maxText-len("...")], "") + "..."
	}
	return strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) || r == unicode.ReplacementChar {
			return ' '
		}
		return r
	}, text)
}

// Rejected reports whether the sidecar has refused its latest configuration.
func (r *Report) Rejected() bool {
	return slices.ContainsFunc(r.Problems, func(p health.Problem) bool { return p.Reason == health.ConfigRejected })
}

// sameState reports whether two reports differ only in their numbers and messages.
func sameState(a, b *Report) bool {
	if a == nil || b == nil {
		return a == b
	}
	return a.Revision == b.Revision && a.Healthy == b.Healthy && a.Draining == b.Draining && a.Loops == b.Loops &&
		slices.EqualFunc(a.Problems, b.Problems, func(p, q health.Problem) bool { return p.Reason == q.Reason })
}
