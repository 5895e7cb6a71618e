// Package capture diverts a network namespace's TCP connections to the
// sidecar's two listeners, and prepares the sockets that carry them on so that
// both ends see the addresses and ports they would have seen without it.
//
// It speaks netlink and runs no program. rules.go holds the netfilter rules and
// the fault that each one cures, routes.go the routing that they rely on, and
// listen.go and dial.go what is done for each connection. See also docs/tcp.md.
package capture

import (
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"sync/atomic"

	"github.com/mdlayher/netlink"
)

// Rules says which connections are diverted. The listeners' own ports never are.
type Rules struct {
	Inbound, Outbound bool
	// Block makes the rules outlive the process, so that connections are
	// refused while nothing listens. Otherwise they then flow directly.
	Block                bool
	InboundExcludePorts  []uint16
	OutboundExcludePorts []uint16
	OutboundExcludeCIDRs []netip.Prefix
}

// Capture owns the rules of the network namespace in which it was opened. Its
// methods may be called from any goroutine.
type Capture struct {
	// network is read by the loops, which must not wait for mu.
	network atomic.Pointer[network]

	mu sync.Mutex
	// conn owns the diverting tables: the kernel deletes them when it closes.
	conn *netlink.Conn
	// send is transact on conn, except in tests of lesser kernels.
	send   func(batch []netlink.Message, commit bool) error
	kernel kernel
	owned  []family
}

// Open prepares to capture. It changes nothing in the namespace, so the rules
// that an earlier process left under Block hold until Apply.
func Open() (*Capture, error) {
	conn, err := dialNetfilter()
	if err != nil {
		return nil, fmt.Errorf("opening nf_tables: %w", explain(err))
	}
	c := &Capture{conn: conn, kernel: completeKernel}
	c.send = func(batch []netlink.Message, commit bool) error { return transact(conn, batch, commit) }
	c.network.Store(new(network))
	return c, nil
}

// Apply replaces the rules in one transaction: a failure leaves the earlier
// ones in force. Open connections are never affected. The listeners should be
// open before the first call. degraded names each part that the kernel lacks,
// with what that costs.
func (c *Capture) Apply(r Rules) (degraded []string, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.conn == nil {
		return nil, errors.New("capture is closed")
	}
	net, err := installRoutes()
	if err != nil {
		return nil, fmt.Errorf("installing routes: %w", explain(err))
	}

	// Each probe is a transaction that takes milliseconds to roll back, so the
	// kernel is taken to be complete until it refuses something.
	k := c.kernel
	if err = c.install(r, net, k); err != nil {
		if k, err = c.probe(); err == nil {
			err = c.install(r, net, k)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("installing rules: %w", explain(err))
	}
	c.kernel = k
	c.network.Store(&net)
	return k.shortfalls(net), nil
}

func (c *Capture) install(r Rules, net network, k kernel) error {
	if err := k.supports(r); err != nil {
		return err
	}
	var batch []netlink.Message
	families := k.families(net)
	for _, f := range families {
		batch = append(batch, ruleset{Rules: r, network: net, family: f, kernel: k}.messages()...)
	}
	if err := c.send(batch, true); err != nil {
		return err
	}
	if k.owner {
		c.owned = families
	}
	return nil
}

// Close leaves the namespace as the death of the process would: new
// connections flow directly or, under Block, are refused once the listeners
// are closed. Open connections go on, and Flow and PrepareDial still work.
func (c *Capture) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.conn == nil {
		return nil
	}
	// Closing alone would not do while a forked child holds a copy of the socket.
	var batch []netlink.Message
	for _, f := range c.owned {
		batch = append(batch, table{f, divertTable}.delete())
	}
	err := errors.Join(c.send(batch, true), c.conn.Close())
	c.conn = nil
	return err
}
