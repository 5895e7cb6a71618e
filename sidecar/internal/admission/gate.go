package admission

import (
	"container/list"
	"net/netip"
	"time"

	"github.com/loopcar/loopcar/sidecar/config"
	"github.com/loopcar/loopcar/sidecar/health"
)

// A gate is one limit's count and its line.
type gate struct {
	key     gateKey
	reason  health.RefusalReason
	count   int
	holders int // tickets that refer to it
	waiters list.List
}

// A gateKey leaves out the client for a port's gate, and the port for a client's.
type gateKey struct {
	client netip.Addr
	port   uint16
}

func (c *Controller) hold(key gateKey, reason health.RefusalReason) *gate {
	g := c.gates[key]
	if g == nil {
		g = &gate{key: key, reason: reason}
		c.gates[key] = g
	}
	g.holders++
	return g
}

func (c *Controller) letGo(g *gate) {
	if g == nil {
		return
	}
	if g.holders--; g.holders == 0 {
		delete(c.gates, g.key)
	}
}

// gatesOf lists the narrowest first and the pod's last, so that one client's
// excess waits in its own line and leaves the shared ones to others.
func (c *Controller) gatesOf(t *Ticket) [4]*gate {
	return [...]*gate{t.portClient, t.client, t.port, &c.pod}
}

func (c *Controller) ruleOf(t *Ticket) *rule {
	if t.port == nil {
		return nil
	}
	return c.rules[t.port.key.port]
}

// blocker returns the first gate that is shut to t, or nil. from is where t waits, if it does.
func (c *Controller) blocker(t *Ticket, from *gate) *gate {
	for _, g := range c.gatesOf(t) {
		if g != nil && c.shut(g, t) {
			return g
		}
	}
	// Time alone opens a rate's gate, so it can be open with a line still before it.
	if r := c.ruleOf(t); r != nil && (c.shut(&r.rate, t) || from != &r.rate && r.rate.waiters.Len() > 0) {
		return &r.rate
	}
	return nil
}

// shut reports whether one of t's gates is at its limit.
func (c *Controller) shut(g *gate, t *Ticket) bool {
	limit, r := 0, c.ruleOf(t)
	switch {
	case g == &c.pod:
		limit = c.podLimit()
	case g == t.client:
		limit = c.limits.MaxPerClient
	case r == nil:
	case g == t.port:
		limit = r.Max
	case g == t.portClient:
		limit = r.MaxPerClient
	default:
		return r.wait(time.Now()) > 0
	}
	return limit > 0 && g.count >= limit
}

// A rule is one port's limits, with the state of its rate.
type rule struct {
	config.PortLimit
	rate gate
	// recent is when the last second's connections were admitted. A token bucket
	// would let twice the rate through in the second after a lull.
	recent []time.Time
	timer  *time.Timer
}

func newRule(port uint16) *rule {
	return &rule{rate: gate{key: gateKey{port: port}, reason: health.RefusedRateLimit}}
}

// wait returns how long until the rate allows another connection.
func (r *rule) wait(now time.Time) time.Duration {
	for len(r.recent) > 0 && now.Sub(r.recent[0]) >= time.Second {
		r.recent = r.recent[1:]
	}
	if r.MaxNewPerSecond == 0 || len(r.recent) < r.MaxNewPerSecond {
		return 0
	}
	return r.recent[len(r.recent)-r.MaxNewPerSecond].Add(time.Second).Sub(now)
}

func (r *rule) record(now time.Time) {
	if r.MaxNewPerSecond > 0 {
		r.recent = append(r.recent, now)
	}
}
