package relay

import (
	"time"

	"github.com/loopcar/loopcar/eventloop"
)

// clientSide and serverSide are the last handlers of a session's two connections.
type (
	clientSide session
	serverSide session
)

func (h *clientSide) OnOpen(eventloop.Context) { (*session)(h).connect() }
func (h *serverSide) OnOpen(eventloop.Context) { (*session)(h).connected() }

func (h *clientSide) OnForward(_ eventloop.Context, n int) { (*session)(h).forwarded(client, n) }
func (h *serverSide) OnForward(_ eventloop.Context, n int) { (*session)(h).forwarded(server, n) }

func (h *clientSide) OnEndOfInput(eventloop.Context) { (*session)(h).streamEnded(client) }
func (h *serverSide) OnEndOfInput(eventloop.Context) { (*session)(h).streamEnded(server) }

func (h *clientSide) OnClose(_ eventloop.Context, err error) { (*session)(h).closed(client, err) }
func (h *serverSide) OnClose(_ eventloop.Context, err error) { (*session)(h).closed(server, err) }

// isOpen is false from the moment of a close, which is before its OnClose.
func (s *session) isOpen(which side) bool {
	return s.conns[which] != nil && s.conns[which].Socket() >= 0
}

// forwarded counts bytes that have gone to the other side. It runs for every read.
func (s *session) forwarded(from side, n int) {
	now := s.now()
	s.active = now
	s.bytes[from] += uint64(n)
	if from == client {
		s.countRequest(uint64(n), now)
	} else {
		s.countResponse(uint64(n), now)
	}
	if s.narrow {
		s.windows[from].Moved(n, &s.relay.Windows, s.conns[from], s.conns[from.other()])
	}
	if s.alarm == nil || s.alarmAt > now+checkPeriod {
		s.checked = now - 1
		s.arm()
	}
}

func (s *session) countRequest(n uint64, now moment) {
	s.asked = now
	s.port.RequestBytes.Add(n)
	if s.destination != nil {
		s.destination.RequestBytes.Add(n)
	}
}

func (s *session) countResponse(n uint64, now moment) {
	s.port.ResponseBytes.Add(n)
	if s.destination != nil {
		s.destination.ResponseBytes.Add(n)
	}
	if s.asked == 0 {
		return
	}
	s.port.FirstByte.Observe(now - s.asked)
	if s.destination != nil {
		s.destination.ObserveFirstByte(now - s.asked)
	}
	s.asked = 0
}

// streamEnded passes on a half-close. The second one ends the session.
func (s *session) streamEnded(from side) {
	s.ended[from], s.active = true, s.now()
	if s.phase != relaying {
		return
	}
	if !s.ended[from.other()] {
		s.conns[from.other()].CloseWrite()
		s.arm()
		return
	}
	s.phase = finishing
	s.sample()
	if !s.finish() {
		s.conns[from.other()].CloseWrite()
		s.arm()
	}
}

// finish closes both sides cleanly, and reports whether they are gone.
func (s *session) finish() bool {
	// A closed socket keeps its unsent bytes, charged to the container but out of
	// the budget's sight. So it stays open until they have left. A narrow one
	// seldom has any, and is asked only if the last look found some.
	for _, from := range [...]side{client, server} {
		if (s.windows[from].Wide() || s.narrow && s.inFlight) && s.unsent(from.other()) {
			return false
		}
	}
	for _, c := range s.conns {
		if c != nil {
			c.Close()
		}
	}
	return !s.isOpen(client) && !s.isOpen(server)
}

func (s *session) unsent(to side) bool {
	return s.isOpen(to) && (s.conns[to].Buffered() > 0 || s.conns[to].Socket().Unsent() > 0)
}

// closed follows the close of either side, and passes on a failure as a reset.
func (s *session) closed(which side, err error) {
	now, other := s.now(), which.other()
	s.conns[which] = nil
	if which == server && s.phase == connecting && s.isOpen(client) && outcomeOf(which, err) != shutDown {
		s.dialFailed(err)
		return
	}
	if err != nil {
		s.conclude(outcomeOf(which, err))
	}
	if s.conns[other] == nil {
		s.end(now - s.accepted)
		return
	}
	s.disarm() // the alarm may be the closed side's
	if err != nil {
		s.reset(other)
	}
	s.arm()
}

// resetGrace is how long the bytes that a side sent before it failed may take to leave.
const resetGrace = time.Second

// reset resets the side that is left once it has been sent what came before the
// failure, since that is often the error message that explains it.
func (s *session) reset(left side) {
	if s.phase >= relaying && s.phase != resetting {
		s.enter(resetting)
		s.sample()
	}
	if s.phase != resetting || !s.unsent(left) || s.now()-s.active >= resetGrace {
		s.conns[left].Abort()
	}
}
