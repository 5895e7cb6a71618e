// Package resolve keeps the addresses of a route's target name, without ever
// blocking an event loop. A name that nobody dials is not looked up again.
package resolve

import (
	"context"
	"net"
	"net/netip"
	"sync"
	"time"
)

// Go's resolver does not tell a record's time to live, so these stand in for it.
const (
	// refreshAfter is the age from which using an answer also looks the name up again.
	refreshAfter = time.Second
	// staleAfter is the age from which a connection waits for that lookup.
	staleAfter    = 5 * time.Second
	lookupTimeout = 10 * time.Second
)

// Offload runs work where it may block.
type Offload func(work func(context.Context)) error

// Name is one host name. It may be used from any goroutine.
type Name struct {
	host    string
	offload Offload
	lookup  func(ctx context.Context, network, host string) ([]netip.Addr, error)

	mu       sync.Mutex
	addrs    []netip.Addr // from the last lookup that worked
	err      error        // of the last lookup
	asked    time.Time
	underWay bool
	waiters  map[*func([]netip.Addr)]struct{}
}

// New returns a name that has yet to be looked up.
func New(host string, offload Offload) *Name {
	return &Name{host: host, offload: offload, lookup: net.DefaultResolver.LookupNetIP}
}

// Get returns the addresses to dial, if it can at once. Otherwise it calls notify,
// and later calls the function that notify returned from another goroutine. Only
// then does it return withdraw, which forgets that function unless its call is
// under way. There are no addresses if the name has never resolved.
//
// While lookups fail, the last good answer stands and nobody waits.
func (n *Name) Get(notify func() func([]netip.Addr)) (addrs []netip.Addr, withdraw func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	age := n.refresh()
	if !n.underWay || len(n.addrs) > 0 && (age < staleAfter || n.err != nil) {
		return n.addrs, nil
	}
	if n.waiters == nil {
		n.waiters = map[*func([]netip.Addr)]struct{}{}
	}
	waiter := notify()
	n.waiters[&waiter] = struct{}{}
	return nil, func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		delete(n.waiters, &waiter)
	}
}

// Refresh looks the name up, unless that was done in the last second.
func (n *Name) Refresh() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.refresh()
}

// Last returns the last good answer, and the error of the last lookup.
func (n *Name) Last() ([]netip.Addr, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.addrs, n.err
}

func (n *Name) refresh() (age time.Duration) {
	age = time.Since(n.asked)
	if !n.underWay && age >= refreshAfter {
		if err := n.offload(n.resolve); err != nil {
			n.err = err
		} else {
			n.underWay = true
		}
	}
	return age
}

func (n *Name) resolve(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	addrs, err := n.lookup(ctx, "ip", n.host)
	for i := range addrs {
		addrs[i] = addrs[i].Unmap()
	}

	n.mu.Lock()
	if err == nil {
		n.addrs = addrs
	}
	addrs, waiters := n.addrs, n.waiters
	n.err, n.asked, n.underWay, n.waiters = err, time.Now(), false, nil
	n.mu.Unlock()
	for waiter := range waiters {
		(*waiter)(addrs)
	}
}
