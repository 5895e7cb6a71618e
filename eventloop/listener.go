package eventloop

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

const defaultBacklog = 4096

// ListenOptions configures a [Listener].
type ListenOptions struct {
	SocketOptions
	// Backlog is how many connections may wait in the kernel, within net.core.somaxconn. The default is 4096.
	Backlog int
	// OnRefused, if set, is called on the accepting loop with a connection that is
	// about to be reset because its worker's task queue is full.
	OnRefused func(socket Socket, peer netip.AddrPort)
}

// Listener accepts TCP connections for a group. Its methods may be called from any goroutine.
//
// All the accepting loops share its one socket, so that a resize has no backlog to lose.
type Listener struct {
	group   *Group
	addr    netip.AddrPort
	options ListenOptions
	setUp   func(*Conn)

	// mu keeps the loops off the socket's number while it is being closed.
	mu     sync.RWMutex
	socket Socket // -1 once closed
}

// Listen accepts connections on addr; the unspecified IPv6 address takes IPv4
// too. setUp is called for each on its worker, to call [Conn.SetPipeline].
func (g *Group) Listen(addr netip.AddrPort, options ListenOptions, setUp func(*Conn)) (*Listener, error) {
	if err := between("Backlog", options.Backlog, 0, math.MaxInt32); err != nil {
		return nil, err
	}
	ln := &Listener{group: g, options: options, setUp: setUp}
	if err := ln.open(addr); err != nil {
		return nil, fmt.Errorf("eventloop: listen on %v: %w", addr, err)
	}
	g.mu.Lock()
	stopping := g.stopping.Load()
	if !stopping {
		g.listeners = append(g.listeners, ln)
	}
	g.mu.Unlock()
	if stopping {
		ln.socket.close()
		return nil, ErrStopped
	}
	ln.assignAcceptors()
	return ln, nil
}

func (ln *Listener) open(addr netip.AddrPort) (err error) {
	if ln.socket, err = ln.options.open(addr.Addr()); err != nil {
		return err
	}
	defer func() {
		if err != nil {
			ln.socket.close()
		}
	}()
	err = ln.socket.SetOption(unix.SOL_SOCKET, unix.SO_REUSEADDR, 1)
	if addr.Addr().Is6() {
		err = errors.Join(err, ln.socket.SetOption(unix.IPPROTO_IPV6, unix.IPV6_V6ONLY, 0))
	}
	if err != nil {
		return err
	}
	if err = ln.socket.addressTo(unix.SYS_BIND, addr); err != nil {
		return err
	}
	if ln.addr, err = ln.socket.LocalAddr(); err != nil {
		return err
	}
	return ln.SetBacklog(ln.options.Backlog)
}

// Addr returns the address that the listener is bound to.
func (ln *Listener) Addr() netip.AddrPort { return ln.addr }

// SetBacklog changes [ListenOptions.Backlog]. Connections that are waiting stay.
func (ln *Listener) SetBacklog(n int) error {
	if err := between("Backlog", n, 0, math.MaxInt32); err != nil {
		return err
	}
	return ln.Control(func(s Socket) error { return unix.Listen(int(s), cmp.Or(n, defaultBacklog)) })
}

// Control calls fn with the listener's socket, which stays open until fn returns.
// So fn must not close the listener or stop its group, which would wait for fn.
func (ln *Listener) Control(fn func(Socket) error) error {
	ln.mu.RLock()
	defer ln.mu.RUnlock()
	if ln.socket < 0 {
		return ErrClosed
	}
	return fn(ln.socket)
}

// Close frees the address before it returns. Connections that were waiting in the
// backlog are still served, and open ones go on. Closing twice does no harm.
func (ln *Listener) Close() {
	var waiting []*Conn
	ln.mu.Lock()
	if ln.socket >= 0 {
		// On a listener this field counts the backlog. The count keeps a flood from holding Close.
		info, _ := ln.socket.Info()
		for range info.Unacked {
			if c, err := ln.accept(ln.socket); err == nil {
				waiting = append(waiting, c)
			}
		}
		ln.socket.close()
		ln.socket = -1
	}
	ln.mu.Unlock()

	g := ln.group
	for _, c := range waiting {
		ln.forceOnWorker(c)
	}
	g.mu.Lock()
	g.listeners = slices.DeleteFunc(g.listeners, func(other *Listener) bool { return other == ln })
	g.mu.Unlock()
	ln.assignAcceptors()
}

func (ln *Listener) accept(socket Socket) (*Conn, error) {
	accepted, peer, err := socket.accept()
	if err != nil {
		return nil, err
	}
	// Counted from here, so that a Drain cannot end while it is between loops.
	ln.group.addConnections(1)
	return newConn(accepted, peer, sendable|ln.options.state()), nil
}

// forceOnWorker places an accepted connection that cannot wait for room in a queue.
func (ln *Listener) forceOnWorker(c *Conn) {
	for !ln.group.stopping.Load() {
		l := ln.group.Next()
		if l.assign(c, ln.setUp, l.forceOrRefuse) == nil {
			return
		}
	}
	ln.group.discard(c)
}

// assignAcceptors has each loop start or stop accepting, as the roster now says.
func (ln *Listener) assignAcceptors() {
	acceptors := ln.group.roster.Load().acceptors()
	for _, l := range ln.group.liveLoops() {
		if l.started.Load() || slices.Contains(acceptors, l) {
			l.force(control(ln.review))
		}
	}
}

func (g *Group) openListeners() []*Listener {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Clone(g.listeners)
}

func (g *Group) closeListeners() {
	for _, ln := range g.openListeners() {
		ln.Close()
	}
}
