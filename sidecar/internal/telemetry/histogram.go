package telemetry

import (
	"sync/atomic"
	"time"

	"github.com/loopcar/loopcar/sidecar/health"
)

// bounds reach from a round trip within a node to a slow query.
var bounds = [...]time.Duration{
	100 * time.Microsecond, 250 * time.Microsecond, 500 * time.Microsecond,
	time.Millisecond, 2500 * time.Microsecond, 5 * time.Millisecond,
	10 * time.Millisecond, 25 * time.Millisecond, 50 * time.Millisecond,
	100 * time.Millisecond, 250 * time.Millisecond, 500 * time.Millisecond,
	time.Second, 2500 * time.Millisecond, 10 * time.Second,
}

// Histogram counts durations.
type Histogram struct {
	sum    atomic.Uint64 // microseconds, which will not wrap
	counts [len(bounds) + 1]atomic.Uint64
}

// Observe counts d.
func (h *Histogram) Observe(d time.Duration) {
	bucket := 0
	for bucket < len(bounds) && d > bounds[bucket] {
		bucket++
	}
	h.counts[bucket].Add(1)
	h.sum.Add(uint64(max(d.Microseconds(), 0)))
}

func (h *Histogram) snapshot() health.Histogram {
	s := health.Histogram{SumSeconds: float64(h.sum.Load()) / 1e6}
	for _, bound := range bounds {
		s.BoundsSeconds = append(s.BoundsSeconds, bound.Seconds())
	}
	for i := range h.counts {
		s.Counts = append(s.Counts, h.counts[i].Load())
	}
	return s
}
