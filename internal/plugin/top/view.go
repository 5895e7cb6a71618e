// Package top turns two readings of a sidecar into rates, times and a verdict
// on what holds its traffic up, and lays them out. It does no I/O.
package top

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"github.com/loopcar/loopcar/sidecar/health"
)

// Reading is a sidecar's counters at one moment.
type Reading struct {
	At           time.Time
	Report       health.Report
	Ports        []health.Port
	Destinations []health.Destination
}

// Pod is one pod in the view. It is also what -o json prints, so its fields are only ever added to.
type Pod struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// Error says why there are no figures.
	Error string `json:"error,omitempty"`
	*Figures
}

// Figures are those of a sidecar that answered.
type Figures struct {
	Version         string           `json:"version"`
	Revision        string           `json:"revision"`
	Healthy         bool             `json:"healthy"`
	Problems        []health.Problem `json:"problems,omitempty"`
	Verdict         Verdict          `json:"verdict"`
	ConnectionLimit int              `json:"connectionLimit"`
	BufferedBytes   int64            `json:"bufferedBytes"`
	Traffic
	Loops        []Loop        `json:"loops"`
	Ports        []Port        `json:"ports,omitempty"`
	Destinations []Destination `json:"destinations,omitempty"`
}

// Traffic is the connections and bytes of a pod, a port or a destination.
type Traffic struct {
	Open                   int     `json:"open"`
	Pending                int     `json:"pending"`
	OpenedPerSecond        float64 `json:"openedPerSecond"`
	RefusedPerSecond       float64 `json:"refusedPerSecond"`
	ConnectErrorsPerSecond float64 `json:"connectErrorsPerSecond"`
	RequestBytesPerSecond  float64 `json:"requestBytesPerSecond"`
	ResponseBytesPerSecond float64 `json:"responseBytesPerSecond"`
	// Refused counts from the sidecar's start.
	Refused uint64 `json:"refused"`
}

// Loop is one event loop.
type Loop struct {
	Role               health.Role `json:"role"`
	Index              int         `json:"index"`
	Stalled            bool        `json:"stalled"`
	UtilizationPercent float64     `json:"utilizationPercent"`
	LagP99Seconds      float64     `json:"lagP99Seconds"`
	PendingTasks       int         `json:"pendingTasks"`
	Connections        int         `json:"connections"`
	RejectedTasks      uint64      `json:"rejectedTasks"`
	SelectorRebuilds   uint64      `json:"selectorRebuilds"`
}

// Port is one port in one direction. Its times are those between the readings
// or, if there were none, those since the sidecar started.
type Port struct {
	Direction health.Direction `json:"direction"`
	Port      uint16           `json:"port"`
	Traffic
	RefusedBy           map[health.RefusalReason]uint64 `json:"refusedBy,omitempty"`
	RoundTripP99Seconds float64                         `json:"roundTripP99Seconds"`
	FirstByteP99Seconds float64                         `json:"firstByteP99Seconds"`
}

// Destination is one address that the app dials.
type Destination struct {
	Address netip.AddrPort `json:"address"`
	// Service is namespace/name, where one has the address.
	Service string `json:"service,omitempty"`
	Traffic
	RoundTripSeconds     float64 `json:"roundTripSeconds"`
	FirstByteMeanSeconds float64 `json:"firstByteMeanSeconds"`
}

// Measure returns the figures between two readings. If the first is missing or
// from before a restart, the rates are zero.
func Measure(before, now Reading, services map[netip.Addr]string) *Figures {
	var w window
	if !before.At.IsZero() && before.Report.StartedAt.Equal(now.Report.StartedAt) {
		w = window(now.At.Sub(before.At).Seconds())
	} else {
		before = Reading{}
	}
	r := now.Report
	f := &Figures{
		Version: r.Version, Revision: r.Revision, Healthy: r.Healthy, Problems: r.Problems,
		ConnectionLimit: r.Connections.Limit, BufferedBytes: r.BufferedBytes,
	}
	for _, l := range r.Loops {
		f.Loops = append(f.Loops, Loop{
			l.Role, l.Index, l.Stalled, l.UtilizationPercent, l.LagP99Seconds, l.PendingTasks, l.Connections, l.RejectedTasks, l.SelectorRebuilds,
		})
	}
	for _, p := range now.Ports {
		port := w.port(find(before.Ports, func(b health.Port) bool { return b.Direction == p.Direction && b.Port == p.Port }), p)
		f.Ports = append(f.Ports, port)
		f.add(port.Traffic)
	}
	for _, d := range now.Destinations {
		destination := w.destination(find(before.Destinations, func(b health.Destination) bool { return b.Address == d.Address }), d)
		destination.Service = services[d.Address.Addr()]
		f.Destinations = append(f.Destinations, destination)
	}
	slices.SortFunc(f.Ports, func(a, b Port) int {
		return cmp.Or(cmp.Compare(a.Direction, b.Direction), cmp.Compare(a.Port-1, b.Port-1)) // 0, the others, wraps to last
	})
	slices.SortStableFunc(f.Destinations, func(a, b Destination) int { return cmp.Compare(b.FirstByteMeanSeconds, a.FirstByteMeanSeconds) })
	f.Verdict = f.judge()
	return f
}

// window is the seconds between two readings.
type window float64

func (w window) rate(before, now uint64) float64 {
	if w <= 0 || now < before {
		return 0
	}
	return float64(now-before) / float64(w)
}

func (w window) port(before, now health.Port) Port {
	return Port{
		Direction: now.Direction, Port: now.Port, RefusedBy: now.Refused,
		Traffic: Traffic{
			Open: now.Open, Pending: now.Pending, Refused: sum(now.Refused),
			OpenedPerSecond:        w.rate(before.Opened, now.Opened),
			RefusedPerSecond:       w.rate(sum(before.Refused), sum(now.Refused)),
			ConnectErrorsPerSecond: w.rate(sum(before.ConnectErrors), sum(now.ConnectErrors)),
			RequestBytesPerSecond:  w.rate(before.RequestBytes, now.RequestBytes),
			ResponseBytesPerSecond: w.rate(before.ResponseBytes, now.ResponseBytes),
		},
		RoundTripP99Seconds: cmp.Or(p99(before.RoundTrip, now.RoundTrip), p99(health.Histogram{}, now.RoundTrip)),
		FirstByteP99Seconds: cmp.Or(p99(before.FirstByte, now.FirstByte), p99(health.Histogram{}, now.FirstByte)),
	}
}

func (w window) destination(before, now health.Destination) Destination {
	return Destination{
		Address: now.Address, RoundTripSeconds: now.RoundTripSeconds, FirstByteMeanSeconds: now.FirstByteSeconds,
		Traffic: Traffic{
			Open:                   now.Open,
			OpenedPerSecond:        w.rate(before.Opened, now.Opened),
			ConnectErrorsPerSecond: w.rate(before.ConnectErrors, now.ConnectErrors),
			RequestBytesPerSecond:  w.rate(before.RequestBytes, now.RequestBytes),
			ResponseBytesPerSecond: w.rate(before.ResponseBytes, now.ResponseBytes),
		},
	}
}

func (t *Traffic) add(more Traffic) {
	t.Open += more.Open
	t.Pending += more.Pending
	t.Refused += more.Refused
	t.OpenedPerSecond += more.OpenedPerSecond
	t.RefusedPerSecond += more.RefusedPerSecond
	t.ConnectErrorsPerSecond += more.ConnectErrorsPerSecond
	t.RequestBytesPerSecond += more.RequestBytesPerSecond
	t.ResponseBytesPerSecond += more.ResponseBytesPerSecond
}

// p99 estimates the 99th percentile of what was counted between two histograms,
// in the way of Prometheus's histogram_quantile. It is 0 if nothing was.
func p99(before, now health.Histogram) float64 {
	bounds, counts := now.BoundsSeconds, slices.Clone(now.Counts)
	if len(bounds) == 0 || len(counts) != len(bounds)+1 {
		return 0
	}
	var total uint64
	for i := range counts {
		if i < len(before.Counts) {
			counts[i] -= min(before.Counts[i], counts[i])
		}
		total += counts[i]
	}
	if total == 0 {
		return 0
	}
	rank, lower := 0.99*float64(total), 0.0
	for i, upper := range bounds {
		if n := float64(counts[i]); rank <= n {
			return lower + (upper-lower)*rank/n
		}
		rank, lower = rank-float64(counts[i]), upper
	}
	return lower
}

func find[T any](items []T, match func(T) bool) (found T) {
	if i := slices.IndexFunc(items, match); i >= 0 {
		found = items[i]
	}
	return found
}

func sum[K comparable](counts map[K]uint64) (total uint64) {
	for _, n := range counts {
		total += n
	}
	return total
}
