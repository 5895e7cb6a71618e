package relay

import (
	"errors"

	"github.com/loopcar/loopcar/eventloop"
	"github.com/loopcar/loopcar/sidecar/health"
	"github.com/loopcar/loopcar/sidecar/internal/proxyproto"
)

// headerRead bounds the payload that arrives with a header and must be kept while the connection waits.
const headerRead = 256

// headerReader holds a connection back until it has sent its PROXY header. The
// limits then apply to the client that the header names.
type headerReader session

func (h *headerReader) OnOpen(c eventloop.Context) {
	s := (*session)(h)
	if !s.relay.Admission.MayDelay(&s.ticket) {
		s.refuse(health.RefusedCapacity)
		return
	}
	c.SetReadLimit(headerRead)
	s.enter(readingHeader)
	s.arm()
}

func (h *headerReader) OnRead(c eventloop.Context, data []byte) {
	s := (*session)(h)
	s.setup.early = append(s.setup.early, data...)
	header, n, err := proxyproto.Parse(s.setup.early)
	if errors.Is(err, proxyproto.ErrIncomplete) {
		return
	}
	if err != nil {
		s.relay.log.Info("bad PROXY header", "route", s.setup.route.Config.Name, "client", c.RemoteAddr(), "cause", err.Error())
		s.refuse(health.RefusedProxyHeader)
		return
	}
	s.setup.early, s.setup.header = s.setup.early[n:], header
	if header.Source.IsValid() {
		s.flow.Client = header.Source
	}
	c.SetReadLimit(0)
	c.PassOpen()
}

func (h *headerReader) OnEndOfInput(c eventloop.Context) {
	if h.phase == readingHeader {
		(*session)(h).refuse(health.RefusedProxyHeader)
		return
	}
	c.PassEndOfInput()
}

// preamble is what the target gets before the client's stream: our header, if
// the route sends one, and the bytes that were read along with the client's.
func (s *session) preamble() []byte {
	route, header := s.setup.route, s.setup.header
	if route == nil || !route.Config.ProxyProtocol.Send {
		return s.setup.early
	}
	if c := s.conns[client]; !header.Source.IsValid() {
		header.Source = c.RemoteAddr()
		header.Destination, _ = c.Socket().LocalAddr()
	}
	return append(proxyproto.AppendV2(nil, header), s.setup.early...)
}
