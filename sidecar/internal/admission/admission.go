// Package admission decides which connections may reach the app, which wait and
// which are refused. All loops share one lock, so that every limit is exact; it
// is taken a few times for each connection and never for its bytes.
package admission

import (
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/loopcar/loopcar/sidecar/config"
	"github.com/loopcar/loopcar/sidecar/health"
)

// probeReserve is how many of the kubelet's probes may be open beyond the limits.
const probeReserve = 8

// Limits is what a Controller enforces.
type Limits struct {
	// Capacity is how many connections, in any state and direction, descriptors and memory can hold.
	Capacity int
	// Outbound is whether some of the capacity must be kept for the app's own connections.
	Outbound bool
	// MaxPending is how many connections may wait behind each limit.
	MaxPending int
	// Max and MaxPerClient are pod-wide. 0 is no limit.
	Max, MaxPerClient int
	Ports             []config.PortLimit
}

// A Ticket is one connection's claim. Only the Controller looks inside it.
type Ticket struct {
	// The gates that count the connection, besides the pod's. An exempt client has no port gates.
	client, port, portClient *gate
	waiter                   *waiter
	stage                    stage
	outbound                 bool
	// probe may use the reserve, and reserve does.
	probe, reserve bool
}

type stage uint8

const (
	released stage = iota
	entered
	waiting
	admitted
)

// Verdict is the answer to a connection. The zero Verdict admits it.
type Verdict struct {
	Wait    bool
	Refusal health.RefusalReason
}

// Counts is the connections that are being relayed or are waiting, and the pod-wide limit in force.
type Counts struct{ Active, Pending, Limit int }

// Controller may be used from any goroutine.
type Controller struct {
	mu     sync.Mutex
	limits Limits
	rules  map[uint16]*rule
	pod    gate
	// gates has a count for every client and port with a connection, limited or
	// not, so that a limit that is set later is exact from the start.
	gates map[gateKey]*gate

	inbound, outbound, probes int // shares of the capacity that are taken
	active, pending           int
	arrivals                  uint64
}

// New returns a controller that admits nothing until SetLimits.
func New() *Controller {
	return &Controller{gates: map[gateKey]*gate{}, pod: gate{reason: health.RefusedPodLimit}}
}

// SetLimits ends no connection. Those that wait are admitted if the new limits allow.
func (c *Controller) SetLimits(limits Limits) {
	c.mu.Lock()
	defer c.mu.Unlock()
	old := c.rules
	c.limits, c.rules = limits, map[uint16]*rule{}
	for _, limit := range limits.Ports {
		r := old[limit.Port]
		if r == nil {
			r = newRule(limit.Port)
		}
		r.PortLimit, c.rules[limit.Port] = limit, r
	}
	c.reconsiderAll(old)
}

// Counts returns the present numbers.
func (c *Controller) Counts() Counts {
	c.mu.Lock()
	defer c.mu.Unlock()
	return Counts{Active: c.active, Pending: c.pending, Limit: c.podLimit()}
}

// share is the part of the capacity that one direction may take. The rest is
// the other's, so that neither can starve it.
func (c *Controller) share() int {
	if c.limits.Outbound {
		return c.limits.Capacity - c.limits.Capacity/8
	}
	return c.limits.Capacity
}

func (c *Controller) podLimit() int {
	if c.limits.Max > 0 {
		return min(c.limits.Max, c.share())
	}
	return c.share() - min(c.limits.MaxPending, c.share()/2)
}

// crowded reports whether the last eighth of the inbound share is in use. The line of a
// port or a client stays out of it, or that line could leave no room for anyone else.
func (c *Controller) crowded() bool { return c.inbound > c.share()-c.share()/8 }

// Enter claims room for a connection that has just been accepted. If it
// succeeds, the ticket must be released. probe says that it may be the kubelet's.
func (c *Controller) Enter(t *Ticket, direction health.Direction, probe bool) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	*t = Ticket{outbound: direction == health.Outbound, probe: probe}
	taken := c.taken(t)
	if *taken < c.share() && c.inbound+c.outbound < c.limits.Capacity {
		*taken++
	} else if !c.useReserve(t) {
		return false
	}
	t.stage = entered
	return true
}

// MayDelay reports whether a connection that has entered may take its time before
// Admit. Those that do could otherwise leave no room for anyone else.
func (c *Controller) MayDelay(t *Ticket) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	undecided := c.inbound - c.pod.count - c.pending
	return t.outbound || t.probe || !c.crowded() || undecided <= c.share()/8
}

func (c *Controller) taken(t *Ticket) *int {
	switch {
	case t.reserve:
		return &c.probes
	case t.outbound:
		return &c.outbound
	default:
		return &c.inbound
	}
}

func (c *Controller) useReserve(t *Ticket) bool {
	if !t.probe || c.probes >= probeReserve {
		return false
	}
	t.reserve = true
	c.probes++
	return true
}

// Admit applies the limits to a connection that has entered. If it must wait,
// Admit calls notify, and later the function that notify returned, once, with
// the final verdict. Neither may block or use the Controller.
func (c *Controller) Admit(t *Ticket, client netip.Addr, port uint16, notify func() func(Verdict)) Verdict {
	c.mu.Lock()
	defer c.mu.Unlock()
	if t.outbound || t.reserve {
		c.admit(t)
		return Verdict{}
	}
	t.client = c.hold(gateKey{client: client}, health.RefusedClientLimit)
	if r := c.rules[port]; r == nil || !slices.ContainsFunc(r.ExemptCIDRs, func(p netip.Prefix) bool { return p.Contains(client.WithZone("")) }) {
		t.port = c.hold(gateKey{port: port}, health.RefusedPortLimit)
		t.portClient = c.hold(gateKey{client: client, port: port}, health.RefusedClientLimit)
	}
	blocker := c.blocker(t, nil)
	switch {
	case blocker == nil:
	case c.useReserve(t):
		c.inbound--
	case blocker.waiters.Len() >= c.limits.MaxPending:
		return Verdict{Refusal: blocker.reason}
	case blocker != &c.pod && c.crowded():
		return Verdict{Refusal: health.RefusedCapacity}
	default:
		c.wait(t, blocker, notify())
		return Verdict{Wait: true}
	}
	c.admit(t)
	return Verdict{}
}

func (c *Controller) admit(t *Ticket) {
	t.stage = admitted
	c.active++
	if t.outbound || t.reserve {
		return
	}
	for _, g := range c.gatesOf(t) {
		if g != nil {
			g.count++
		}
	}
	if r := c.ruleOf(t); r != nil {
		r.record(time.Now())
	}
}

// Withdraw ends a wait. It reports false if a verdict is already on its way.
func (c *Controller) Withdraw(t *Ticket) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if t.stage != waiting {
		return false
	}
	c.stopWaiting(t)
	return true
}

// Release gives back all that the ticket holds, and lets the next in line go.
func (c *Controller) Release(t *Ticket) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if t.stage == released {
		return
	}
	if t.stage == waiting {
		c.stopWaiting(t)
	}
	*c.taken(t)--
	gates := c.gatesOf(t)
	if t.stage == admitted {
		c.active--
		if !t.outbound && !t.reserve {
			c.leave(gates)
		}
	}
	for _, g := range gates[:len(gates)-1] {
		c.letGo(g)
	}
	*t = Ticket{}
}
