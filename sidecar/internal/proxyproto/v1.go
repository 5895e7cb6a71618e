package proxyproto

import (
	"bytes"
	"errors"
	"fmt"
	"net/netip"
	"strconv"
)

// The version 1 header is one line: "PROXY TCP4 source destination port port\r\n".
const (
	v1Signature = "PROXY "
	v1TCP4      = v1Signature + "TCP4 "
	v1TCP6      = v1Signature + "TCP6 "
	v1Unknown   = v1Signature + "UNKNOWN"
	v1MaxLength = 107
)

func parseV1(b []byte) (h Header, n int, err error) {
	b = b[:min(len(b), v1MaxLength)]
	switch {
	case !agrees(b, v1Signature):
		err = errNoHeader
	case agrees(b, v1Unknown):
		if n = bytes.Index(b, []byte("\r\n")) + 2; n < len(v1Unknown) {
			err = ErrIncomplete
		}
	case !agrees(b, v1TCP4) && !agrees(b, v1TCP6):
		err = errors.New("PROXY header names a protocol other than TCP4, TCP6 and UNKNOWN")
	case len(b) < len(v1TCP4):
		err = ErrIncomplete
	default:
		l := line{rest: b[len(v1TCP4):], ipv4: agrees(b, v1TCP4)}
		source, destination := l.address(), l.address()
		h.Source = netip.AddrPortFrom(source, l.port(' '))
		h.Destination = netip.AddrPortFrom(destination, l.port('\r'))
		l.newline()
		n, err = len(b)-len(l.rest), l.err
	}
	if errors.Is(err, ErrIncomplete) && len(b) == v1MaxLength {
		err = fmt.Errorf("PROXY header has no end of line within %d bytes", v1MaxLength)
	}
	if err != nil {
		return Header{}, 0, err
	}
	return h, n, nil
}

// line reads fields in turn, and keeps the first error.
type line struct {
	rest []byte
	ipv4 bool
	err  error
}

// endings complete every proper beginning of an address, with one or another.
var endings = [...]string{"", "0", ":", "::", ".0", "0.0", ".0.0", "0.0.0", ".0.0.0", "0.0.0.0"}

func (l *line) address() (addr netip.Addr) {
	l.field("address", ' ', endings[:], func(text string) bool {
		var err error
		addr, err = netip.ParseAddr(text)
		return err == nil && addr.Is4() == l.ipv4 && addr.Zone() == ""
	})
	return addr.Unmap()
}

func (l *line) port(end byte) (port uint16) {
	l.field("port", end, endings[:2], func(text string) bool {
		n, err := strconv.ParseUint(text, 10, 16)
		port = uint16(n)
		return err == nil && (text[0] != '0' || text == "0")
	})
	return port
}

// field takes the text up to end. If that has yet to come, it checks that some ending would make the text valid.
func (l *line) field(what string, end byte, endings []string, valid func(string) bool) {
	if l.err != nil {
		return
	}
	text, rest, whole := bytes.Cut(l.rest, []byte{end})
	if whole && valid(string(text)) {
		l.rest = rest
		return
	}
	for _, ending := range endings {
		if !whole && valid(string(text)+ending) {
			l.err = ErrIncomplete
			return
		}
	}
	l.err = fmt.Errorf("PROXY header has the bad %s %q", what, text)
}

func (l *line) newline() {
	switch {
	case l.err != nil:
	case len(l.rest) == 0:
		l.err = ErrIncomplete
	case l.rest[0] != '\n':
		l.err = errors.New("PROXY header does not end in CRLF")
	default:
		l.rest = l.rest[1:]
	}
}
