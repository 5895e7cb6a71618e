package eventloop

import (
	"math/bits"
	"sync/atomic"
	"time"
)

// The buckets' bounds are 16 µs and its multiples by four, up to 4.2 s.
const (
	firstBound = 16 * time.Microsecond
	bounds     = 10
)

// Histogram counts durations in buckets.
type Histogram struct {
	// Counts[i] are the durations up to Bound(i) that fit no earlier bucket. The last has the rest.
	Counts [bounds + 1]uint64
	Sum    time.Duration
}

// Bound returns the upper bound of bucket i.
func (Histogram) Bound(i int) time.Duration { return firstBound << (2 * i) }

// Since returns what was counted after an earlier snapshot.
func (h Histogram) Since(earlier Histogram) Histogram {
	for i, n := range earlier.Counts {
		h.Counts[i] -= n
	}
	h.Sum -= earlier.Sum
	return h
}

// Quantile estimates the duration that the share q, from 0 to 1, did not exceed.
// It interpolates within a bucket, and is 0 if nothing was counted.
func (h Histogram) Quantile(q float64) time.Duration {
	var total uint64
	for _, n := range h.Counts {
		total += n
	}
	rank, lower := q*float64(total), time.Duration(0)
	for i, n := range h.Counts[:bounds] {
		if rank <= float64(n) {
			return lower + time.Duration(float64(h.Bound(i)-lower)*rank/float64(max(n, 1)))
		}
		rank, lower = rank-float64(n), h.Bound(i)
	}
	return lower
}

type lagMeter struct {
	counts [bounds + 1]atomic.Uint64
	sum    atomic.Int64
}

func (m *lagMeter) observe(nanoseconds int64) {
	nanoseconds = max(nanoseconds, 1)
	bucket := (bits.Len64(uint64((nanoseconds-1)/int64(firstBound))) + 1) / 2
	m.counts[min(bucket, bounds)].Add(1)
	m.sum.Add(nanoseconds)
}

func (m *lagMeter) snapshot() (h Histogram) {
	for i := range m.counts {
		h.Counts[i] = m.counts[i].Load()
	}
	h.Sum = time.Duration(m.sum.Load())
	return h
}
