package relay

import (
	"github.com/loopcar/loopcar/eventloop"
	"github.com/loopcar/loopcar/sidecar/health"
	"github.com/loopcar/loopcar/sidecar/internal/admission"
)

// doorkeeper holds a connection back until the limits admit it. What the client
// sends meanwhile stays in the kernel.
type doorkeeper session

func (d *doorkeeper) OnOpen(c eventloop.Context) {
	s := (*session)(d)
	if s.setup.route != nil && s.relay.settings.Load().leadsBack(s.flow.Server) {
		s.refuse(health.RefusedLoop)
		return
	}
	d.obey(c, s.relay.Admission.Admit(&s.ticket, s.flow.Client.Addr(), s.flow.Server.Port(), func() func(admission.Verdict) {
		return onLoop(s, func(verdict admission.Verdict) { d.obey(c, verdict) })
	}))
}

func (d *doorkeeper) obey(c eventloop.Context, verdict admission.Verdict) {
	s := (*session)(d)
	switch {
	case verdict.Wait:
		c.PauseReads()
		s.port.Pending.Add(1)
		s.enter(queued)
		s.arm()
	case verdict.Refusal != "":
		s.refuse(verdict.Refusal)
	default:
		if s.phase == queued {
			s.port.Pending.Add(-1)
		}
		s.port.Opened()
		s.enter(resolving)
		c.PassOpen()
	}
}

// onLoop returns a function for any goroutine to call, which has the session's
// loop call fn, unless the client has gone by then.
func onLoop[T any](s *session, fn func(T)) func(T) {
	channel := s.conns[client].Channel()
	return func(value T) {
		_ = channel.Deliver(func(*eventloop.Conn) {
			if s.isOpen(client) {
				fn(value)
			}
		})
	}
}
