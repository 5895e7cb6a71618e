package top

import (
	"cmp"
	"fmt"
	"strconv"

	"github.com/loopcar/loopcar/internal/plugin/screen"
	"github.com/loopcar/loopcar/sidecar/health"
)

// Verdict says what holds the pod's traffic up most. Something always does:
// whether that is too long is for the reader to say.
type Verdict struct {
	Cause   Cause  `json:"cause"`
	Message string `json:"message"`
}

// Cause is where a pod's traffic waits.
type Cause string

// The causes.
const (
	Loops      Cause = "loops"
	Limits     Cause = "limits"
	App        Cause = "app"
	Dependency Cause = "dependency"
	Network    Cause = "network"
	None       Cause = "none"
)

// judge looks first for what slows everything, then for what stops some
// connections, and last for the longest wait of a request.
func (f *Figures) judge() Verdict {
	for _, p := range f.Problems {
		switch p.Reason {
		case health.LoopStalled, health.LoopSaturated, health.CPUThrottled, health.RebuildStorm, health.QueueFull:
			return Verdict{Loops, "the sidecar reports " + string(p.Reason)}
		case health.AcceptFailing:
			return Verdict{Limits, "the sidecar is out of descriptors or memory"}
		}
	}
	if p := most(f.Ports, Port.heldUp); p.heldUp() > 0 {
		return Verdict{Limits, fmt.Sprintf("on %s, %d connections wait and %s a second are refused", p.name(), p.Pending, screen.Count(p.RefusedPerSecond))}
	}
	if p := most(f.Ports, func(p Port) float64 { return p.ConnectErrorsPerSecond }); p.ConnectErrorsPerSecond > 0 {
		return Verdict{p.server(), fmt.Sprintf("on %s, %s connects a second fail", p.name(), screen.Count(p.ConnectErrorsPerSecond))}
	}
	return f.longestWait()
}

func (f *Figures) longestWait() Verdict {
	slowest := func(d health.Direction) Port {
		return most(f.Ports, func(p Port) float64 {
			if p.Direction != d {
				return 0
			}
			return p.FirstByteP99Seconds
		})
	}
	port, out := slowest(health.Inbound), slowest(health.Outbound)
	// The app's time includes that of what it calls.
	if out.FirstByteP99Seconds > port.FirstByteP99Seconds/2 {
		port = out
	}
	if port.FirstByteP99Seconds == 0 {
		return Verdict{None, "no request has been answered yet"}
	}

	// Outbound, the time to the first byte includes a round trip.
	server, network, lag := port.FirstByteP99Seconds, port.RoundTripP99Seconds, f.lag()
	if port.Direction == health.Outbound {
		server -= network
	}
	cause := port.server()
	switch max(server, network, lag) {
	case server:
	case network:
		cause = Network
	default:
		cause = Loops
	}
	return Verdict{cause, fmt.Sprintf("%s%s: first byte %s, round trip %s, loop lag %s (p99)",
		port.name(), f.slowestServer(port), screen.Seconds(port.FirstByteP99Seconds), screen.Seconds(network), screen.Seconds(lag))}
}

// slowestServer names the slowest destination on an outbound port, if any is known.
func (f *Figures) slowestServer(p Port) string {
	d := find(f.Destinations, func(d Destination) bool { return d.Address.Port() == p.Port })
	if p.Direction != health.Outbound || !d.Address.IsValid() {
		return ""
	}
	return " (" + cmp.Or(d.Service, d.Address.Addr().String()) + ")"
}

func (f *Figures) lag() float64 {
	return most(f.Loops, func(l Loop) float64 { return l.LagP99Seconds }).LagP99Seconds
}

func (p Port) heldUp() float64 { return float64(p.Pending) + p.RefusedPerSecond }

func (p Port) server() Cause {
	if p.Direction == health.Outbound {
		return Dependency
	}
	return App
}

func (p Port) number() string {
	if p.Port == 0 {
		return "other"
	}
	return strconv.Itoa(int(p.Port))
}

func (p Port) name() string { return string(p.Direction) + " port " + p.number() }

// most returns the item with the highest positive score, or else the zero value.
func most[T any](items []T, score func(T) float64) (best T) {
	highest := 0.0
	for _, item := range items {
		if s := score(item); s > highest {
			best, highest = item, s
		}
	}
	return best
}
