package relay

import (
	"errors"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/loopcar/loopcar/eventloop"
	"github.com/loopcar/loopcar/sidecar/health"
	"github.com/loopcar/loopcar/sidecar/internal/budget"
	"github.com/loopcar/loopcar/sidecar/internal/capture"
)

// Keepalives find a peer that vanished in silence within 90 s. They also keep
// conntrack from forgetting a half-closed connection, which it does after 60 s.
const (
	keepAliveIdle     = 30
	keepAliveInterval = 10
	keepAliveCount    = 6
)

// An origin is where an accepted connection came from and is going.
type origin struct {
	direction health.Direction
	// For a route, flow.Server has no address until its name is resolved.
	flow  capture.Flow
	route *Route
}

// locate finds the origin of a connection that a listener has accepted.
type locate func(s eventloop.Socket, peer netip.AddrPort) (origin, error)

// ListenCaptured opens the listener that one direction's connections are diverted to.
func (r *Relay) ListenCaptured(c *capture.Capture, direction health.Direction, backlog int) (*eventloop.Listener, error) {
	return r.listen(capture.ListenAddress(direction), backlog, func(s eventloop.Socket, peer netip.AddrPort) (origin, error) {
		flow, err := c.Flow(int(s), direction, peer)
		return origin{direction: direction, flow: flow}, err
	})
}

// ListenRoute opens a route's listener. It serves whichever route the settings have for that address.
func (r *Relay) ListenRoute(first *Route, backlog int) (*eventloop.Listener, error) {
	return r.listen(first.Listen, backlog, func(s eventloop.Socket, peer netip.AddrPort) (origin, error) {
		route := first
		for _, current := range r.settings.Load().Routes {
			if current.Listen == first.Listen {
				route = current
			}
		}
		return route.locate(s, peer)
	})
}

func (r *Relay) listen(addr netip.AddrPort, backlog int, find locate) (*eventloop.Listener, error) {
	options := eventloop.ListenOptions{
		SocketOptions: eventloop.SocketOptions{ResetOnExit: true, Control: func(s eventloop.Socket) error {
			if r.Windows.Limited() {
				budget.Narrow(s)
			}
			return keepAlive(s)
		}},
		Backlog: backlog,
		OnRefused: func(s eventloop.Socket, peer netip.AddrPort) {
			o, _ := find(s, peer)
			r.countRefusal(o, health.RefusedQueueFull)
		},
	}
	return r.group.Listen(addr, options, func(c *eventloop.Conn) {
		switch o, err := find(c.Socket(), c.RemoteAddr()); {
		case errors.Is(err, capture.ErrSelf):
			o.flow = capture.Flow{Client: c.RemoteAddr(), Server: addr}
			r.countRefusal(o, health.RefusedLoop)
			c.Abort()
		case err != nil:
			c.Abort() // the client has gone
		default:
			r.begin(c, o)
		}
	})
}

func keepAlive(s eventloop.Socket) error {
	return errors.Join(
		s.SetOption(unix.IPPROTO_TCP, unix.TCP_KEEPIDLE, keepAliveIdle),
		s.SetOption(unix.IPPROTO_TCP, unix.TCP_KEEPINTVL, keepAliveInterval),
		s.SetOption(unix.IPPROTO_TCP, unix.TCP_KEEPCNT, keepAliveCount),
		s.SetOption(unix.SOL_SOCKET, unix.SO_KEEPALIVE, 1),
	)
}

func (r *Relay) countRefusal(o origin, reason health.RefusalReason) {
	r.Telemetry.Port(o.direction, o.flow.Server.Port()).Refused(reason)
	r.log.Info("refused a connection", "reason", reason, "direction", o.direction, "client", o.flow.Client, "port", o.flow.Server.Port())
}
