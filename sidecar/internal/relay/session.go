package relay

import (
	"net/netip"
	"time"

	"github.com/loopcar/loopcar/eventloop"
	"github.com/loopcar/loopcar/sidecar/health"
	"github.com/loopcar/loopcar/sidecar/internal/admission"
	"github.com/loopcar/loopcar/sidecar/internal/budget"
	"github.com/loopcar/loopcar/sidecar/internal/capture"
	"github.com/loopcar/loopcar/sidecar/internal/proxyproto"
	"github.com/loopcar/loopcar/sidecar/internal/telemetry"
)

// A side is one of a session's two connections, and the stream that comes from it.
type side uint8

const (
	client side = iota
	server
)

func (s side) other() side { return s ^ 1 }

// A session goes through its phases in this order, and may end in any.
type phase uint8

const (
	readingHeader phase = iota
	queued
	resolving // and from here on, admitted
	connecting
	relaying
	finishing // both streams have ended, and their last bytes are leaving
	resetting // one side has failed, and what it sent before is leaving
)

// A moment is the time since the relay's epoch. It is never 0.
type moment = time.Duration

// A session is a client's connection and the one to its target. It belongs to
// their loop. Its handlers are other names for it, so that it is one allocation.
type session struct {
	eventloop.Base
	relay    *Relay
	conns    [2]*eventloop.Conn   // nil when not open
	handlers [3]eventloop.Handler // two for the client, and one for the server
	setup    *setup               // nil once relaying
	flow     capture.Flow
	ticket   admission.Ticket

	port        *telemetry.Port
	destination *telemetry.Destination // nil unless outbound
	bytes       [2]uint64

	alarm *eventloop.Alarm // nil while nothing is timed
	// active is when the phase began or, while relaying, when something last happened.
	accepted, active, checked, alarmAt moment
	// asked is when the client last sent bytes that the server has yet to answer, or 0.
	asked       moment
	retransmits uint32

	windows [2]budget.Window
	ended   [2]bool
	phase   phase
	outcome outcome

	outbound bool
	inPod    bool // the side that is not remote is known to be in this pod
	narrow   bool // the sockets' buffers are budgeted
	inFlight bool // the last look found bytes that a peer had yet to acknowledge
}

// setup is what a session needs only until it is relaying.
type setup struct {
	route *Route // nil for a captured connection
	// early is the PROXY header so far, and then what came after it in the same read.
	early  []byte
	header proxyproto.Header
	// untried is the target's addresses that are left, should this one fail.
	untried []netip.Addr
	// withdraw is set if the session has had to wait for a lookup.
	withdraw func()
}

// begin makes a session for an accepted connection, if there is room for one.
func (r *Relay) begin(c *eventloop.Conn, o origin) {
	s := &session{
		relay: r, setup: &setup{route: o.route}, flow: o.flow,
		outbound: o.direction == health.Outbound, narrow: r.Windows.Limited(),
	}
	dialledPort := o.flow.Server.Port()
	if o.route != nil {
		dialledPort = o.route.Listen.Port()
	}
	probe := !s.outbound && r.settings.Load().isProbe(o.flow.Client.Addr(), dialledPort)
	if !r.Admission.Enter(&s.ticket, o.direction, probe) {
		r.countRefusal(o, health.RefusedCapacity)
		c.Abort()
		return
	}
	s.conns[client] = c
	s.port = r.Telemetry.Port(o.direction, o.flow.Server.Port())
	s.accepted = s.now()
	if s.narrow {
		budget.Lock(c)
	}
	s.handlers = [...]eventloop.Handler{(*doorkeeper)(s), (*clientSide)(s), (*serverSide)(s)}
	if o.route != nil && o.route.Config.ProxyProtocol.Accept {
		c.SetPipeline((*headerReader)(s), s.handlers[0], s.handlers[1])
	} else {
		c.SetPipeline(s.handlers[:2]...)
	}
}

// conn returns either of the connections that are open.
func (s *session) conn() *eventloop.Conn {
	if s.conns[client] != nil {
		return s.conns[client]
	}
	return s.conns[server]
}

func (s *session) now() moment { return s.conn().Now().Sub(s.relay.epoch) }

func (s *session) enter(p phase) { s.phase, s.active = p, s.now() }

func (s *session) direction() health.Direction {
	if s.outbound {
		return health.Outbound
	}
	return health.Inbound
}

// remote is the side whose connection crosses the network.
func (s *session) remote() side {
	if s.outbound {
		return server
	}
	return client
}

// refuse resets a connection that was never admitted.
func (s *session) refuse(reason health.RefusalReason) {
	s.relay.countRefusal(origin{direction: s.direction(), flow: s.flow}, reason)
	s.conns[client].Abort()
}

// abort resets both sides at once.
func (s *session) abort(why outcome) {
	s.conclude(why)
	for _, c := range s.conns {
		if c != nil {
			c.Abort()
		}
	}
}

// end follows the close of the session's last connection.
func (s *session) end(age time.Duration) {
	r := s.relay
	for i := range s.windows {
		s.windows[i].Release(&r.Windows)
	}
	if s.destination != nil {
		s.destination.Open.Add(-1)
	}
	if s.phase == resolving && s.setup.withdraw != nil {
		s.setup.withdraw()
	}
	switch {
	case s.phase == queued:
		s.port.Pending.Add(-1)
	case s.phase > queued:
		s.port.Closed(s.outcome.reason())
		if log := r.log.V(1); log.Enabled() {
			log.Info("connection closed", "direction", s.direction(), "client", s.flow.Client, "server", s.flow.Server,
				"reason", s.outcome.reason(), "seconds", age.Seconds(), "requestBytes", s.bytes[client], "responseBytes", s.bytes[server])
		}
	}
	r.Admission.Release(&s.ticket)
}

func (s *session) describe() health.Connection {
	d := health.Connection{
		Direction: s.direction(), Client: s.flow.Client, Server: s.flow.Server, State: health.Open,
		Loop: s.conn().Loop().Index(), AgeSeconds: (s.now() - s.accepted).Seconds(),
		RequestBytes: s.bytes[client], ResponseBytes: s.bytes[server],
	}
	if s.phase < relaying {
		d.State = health.Connecting
	} else if s.ended[client] || s.ended[server] {
		d.State = health.HalfClosed
	}
	if info, ok := s.info(s.remote()); ok {
		d.RoundTripSeconds = roundTrip(&info).Seconds()
	}
	return d
}
