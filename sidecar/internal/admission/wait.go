package admission

import (
	"cmp"
	"container/list"
	"maps"
	"slices"
	"time"

	"github.com/loopcar/loopcar/sidecar/health"
)

// A waiter stands in the line of one gate and holds no slot of any, so that a
// port at its limit takes nothing from the others.
type waiter struct {
	ticket  *Ticket
	arrival uint64
	decide  func(Verdict)
	gate    *gate
	place   *list.Element
}

func waiterAt(place *list.Element) *waiter {
	if place == nil {
		return nil
	}
	w, _ := place.Value.(*waiter)
	return w
}

func (c *Controller) wait(t *Ticket, at *gate, decide func(Verdict)) {
	c.arrivals++
	c.pending++
	t.stage, t.waiter = waiting, &waiter{ticket: t, arrival: c.arrivals, decide: decide}
	c.join(t.waiter, at)
}

// join puts w in g's line, ahead of all who arrived after it.
func (c *Controller) join(w *waiter, g *gate) {
	before := g.waiters.Back()
	for before != nil && waiterAt(before).arrival > w.arrival {
		before = before.Prev()
	}
	w.gate = g
	if before == nil {
		w.place = g.waiters.PushFront(w)
	} else {
		w.place = g.waiters.InsertAfter(w, before)
	}
	c.watchRate(g)
}

func (c *Controller) stopWaiting(t *Ticket) {
	t.waiter.gate.waiters.Remove(t.waiter.place)
	t.stage, t.waiter = entered, nil
	c.pending--
}

// leave frees one slot of each gate.
func (c *Controller) leave(gates [4]*gate) {
	for _, g := range gates {
		if g != nil {
			g.count--
		}
	}
	c.advance(gates[:])
}

// advance lets the gates' lines move as far as they can, oldest waiter first. It overwrites the slice.
func (c *Controller) advance(gates []*gate) {
	for {
		gates = slices.DeleteFunc(gates, func(g *gate) bool { return g == nil || g.waiters.Len() == 0 })
		if len(gates) == 0 {
			return
		}
		g := slices.MinFunc(gates, func(a, b *gate) int { return byArrival(waiterAt(a.waiters.Front()), waiterAt(b.waiters.Front())) })
		if !c.reconsider(waiterAt(g.waiters.Front())) {
			c.watchRate(g)
			gates[slices.Index(gates, g)] = nil
		}
	}
}

func byArrival(a, b *waiter) int { return cmp.Compare(a.arrival, b.arrival) }

// reconsider reports whether w has left its line: admitted, refused, or for another gate's.
func (c *Controller) reconsider(w *waiter) bool {
	t := w.ticket
	switch blocker := c.blocker(t, w.gate); {
	case blocker == nil:
		c.stopWaiting(t)
		c.admit(t)
		w.decide(Verdict{})
	case blocker == w.gate, c.shut(w.gate, t):
		return false
	case blocker.waiters.Len() >= c.limits.MaxPending:
		c.stopWaiting(t)
		w.decide(Verdict{Refusal: blocker.reason})
	default:
		w.gate.waiters.Remove(w.place)
		c.join(w, blocker)
	}
	return true
}

// reconsiderAll follows a change of limits. Rules that are gone may still have lines.
func (c *Controller) reconsiderAll(oldRules map[uint16]*rule) {
	gates := append(slices.Collect(maps.Values(c.gates)), &c.pod)
	for _, r := range oldRules {
		gates = append(gates, &r.rate)
	}
	var waiters []*waiter
	for _, g := range gates {
		for place := g.waiters.Front(); place != nil; place = place.Next() {
			waiters = append(waiters, waiterAt(place))
		}
	}
	slices.SortFunc(waiters, byArrival)
	for _, w := range waiters {
		c.reconsider(w)
	}
	for _, r := range c.rules {
		c.watchRate(&r.rate)
	}
}

// watchRate sets a timer for when g, if it is a rate's gate with a line, next opens.
func (c *Controller) watchRate(g *gate) {
	r := c.rules[g.key.port]
	if g.reason != health.RefusedRateLimit || r == nil || g.waiters.Len() == 0 {
		return
	}
	if r.timer != nil {
		r.timer.Stop()
	}
	r.timer = time.AfterFunc(r.wait(time.Now()), func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.advance([]*gate{g})
	})
}
