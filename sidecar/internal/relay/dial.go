package relay

import (
	"errors"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/loopcar/loopcar/eventloop"
	"github.com/loopcar/loopcar/sidecar/internal/budget"
	"github.com/loopcar/loopcar/sidecar/internal/capture"
)

var errLeadsBack = errors.New("the target leads back to the sidecar")

// connect begins the connection to the target of a session that has been admitted.
func (s *session) connect() {
	route := s.setup.route
	if route == nil || route.Name == nil {
		s.dial()
		return
	}
	addrs, withdraw := route.Name.Get(func() func([]netip.Addr) { return onLoop(s, s.resolved) })
	if withdraw == nil {
		s.resolved(addrs)
		return
	}
	s.setup.withdraw = withdraw
	s.conns[client].PauseReads()
	s.arm()
}

// stopWaiting makes do with the name's last good answer, if it has had one.
func (s *session) stopWaiting() {
	s.setup.withdraw()
	addrs, _ := s.setup.route.Name.Last()
	s.resolved(addrs)
}

func (s *session) resolved(addrs []netip.Addr) {
	if s.phase != resolving {
		return // the answer crossed with stopWaiting
	}
	s.setup.untried = addrs
	s.dialNext(errUnresolved)
}

// dialNext tries the next address of the target's name, or gives up for the last cause.
func (s *session) dialNext(cause error) {
	if len(s.setup.untried) == 0 {
		s.giveUp(cause)
		return
	}
	s.flow.Server = netip.AddrPortFrom(s.setup.untried[0], s.flow.Server.Port())
	s.setup.untried = s.setup.untried[1:]
	if s.relay.settings.Load().leadsBack(s.flow.Server) {
		s.dialNext(errLeadsBack)
		return
	}
	s.dial()
}

func (s *session) dial() {
	c := s.conns[client]
	s.enter(connecting)
	target, err := s.dialOnce(0)
	for attempt := 0; s.setup.route == nil && capture.Retry(err, attempt); attempt++ {
		target, err = s.dialOnce(attempt + 1)
	}
	if err != nil {
		s.dialNext(err)
		return
	}
	s.conns[server] = target
	if s.narrow {
		budget.Lock(target)
	}
	if errors.Join(c.Forward(target), target.Forward(c)) != nil {
		s.abort(failed)
		return
	}
	c.ResumeReads()
	s.arm()
}

func (s *session) dialOnce(attempt int) (*eventloop.Conn, error) {
	options := eventloop.SocketOptions{ResetOnExit: true, Control: func(socket eventloop.Socket) error { return s.prepare(socket, attempt) }}
	return s.conns[client].Dial(s.flow.Server, options, s.handlers[2:]...)
}

func (s *session) prepare(socket eventloop.Socket, attempt int) error {
	if s.narrow {
		budget.Narrow(socket)
	}
	// With bytes ready to follow, the handshake's last ACK can ride on them. Without,
	// it must not wait, or a server that speaks first would too.
	if s.conns[client].Socket().Unread() > 0 {
		_ = socket.SetOption(unix.IPPROTO_TCP, unix.TCP_QUICKACK, 0)
	}
	captured := s.relay.settings.Load().Capture
	switch {
	case s.setup.route == nil:
		return errors.Join(keepAlive(socket), captured.PrepareDial(int(socket), s.direction(), s.flow, attempt))
	case s.flow.Server.Addr().IsLoopback():
		return nil // it can neither vanish nor be captured
	case captured != nil:
		return errors.Join(keepAlive(socket), capture.PrepareRouteDial(int(socket)))
	default:
		return keepAlive(socket)
	}
}

func (s *session) connected() {
	now := s.now()
	s.port.Connect.Observe(now - s.active)
	s.countDestination()
	preamble, early := s.preamble(), len(s.setup.early)
	s.inPod = s.setup.route == nil || s.outbound || s.setup.route.Config.Target.Host == "" || s.flow.Server.Addr().IsLoopback()
	s.setup = nil
	s.phase, s.active, s.checked = relaying, now, now
	if len(preamble) > 0 {
		_ = s.conns[server].Write(preamble) // a failure ends in OnClose
	}
	if early > 0 {
		s.forwarded(client, early)
	}
	s.arm()
}

// dialFailed follows the close of a connection to the target that never opened.
func (s *session) dialFailed(cause error) {
	if errors.Is(cause, eventloop.ErrAborted) {
		cause = unix.ETIMEDOUT // by our own alarm
	}
	s.dialNext(cause)
}

func (s *session) giveUp(cause error) {
	s.port.ConnectFailed(connectErrorOf(cause))
	if s.countDestination(); s.destination != nil {
		s.destination.ConnectErrors.Add(1)
	}
	s.relay.log.Info("cannot connect", "direction", s.direction(), "client", s.flow.Client, "server", s.flow.Server, "cause", cause.Error())
	s.abort(connectFailed)
}

func (s *session) countDestination() {
	if s.outbound && s.flow.Server.IsValid() {
		s.destination = s.relay.Telemetry.Dialled(s.flow.Server)
	}
}
