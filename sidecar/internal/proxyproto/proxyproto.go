// Package proxyproto reads versions 1 and 2 of HAProxy's PROXY protocol header, and writes version 2.
package proxyproto

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
)

// MaxHeader is the length of the longest header that Parse accepts. Version 2
// allows 64 KiB, but load balancers send a few hundred bytes at most.
const MaxHeader = 4096

// ErrIncomplete means that the bytes so far begin a valid header.
var ErrIncomplete = errors.New("incomplete PROXY header")

var errNoHeader = errors.New("the connection does not begin with a PROXY header")

// Header is the two ends of the original connection. Both are invalid when the
// sender speaks for itself (LOCAL or UNKNOWN) or for anything but TCP; the
// connection's own addresses then stand. IPv4 addresses are never mapped into IPv6.
type Header struct {
	Source, Destination netip.AddrPort
}

// Parse reads the header at the start of b, and returns it with its length.
// It returns ErrIncomplete only while more bytes could still make a header,
// and so never for MaxHeader bytes or more.
func Parse(b []byte) (h Header, n int, err error) {
	if len(b) > 0 && b[0] == v1Signature[0] {
		return parseV1(b)
	}
	return parseV2(b)
}

// The version 2 header is a signature, a command, a protocol, the length of
// the rest, the addresses, and extensions that we skip.
const (
	v2Signature = "\r\n\r\n\x00\r\nQUIT\n"
	commandAt   = 12
	protocolAt  = 13
	lengthAt    = 14
	addressesAt = 16

	commandLocal = 0x20
	commandProxy = 0x21

	tcp4 = 0x11
	tcp6 = 0x21
	// The halves of the protocol byte go up to AF_UNIX and SOCK_DGRAM.
	lastFamily    = 3
	lastTransport = 2
)

func parseV2(b []byte) (Header, int, error) {
	if err := checkV2(b); err != nil {
		return Header{}, 0, err
	}
	size := 0 // of one address
	if b[commandAt] == commandProxy {
		switch b[protocolAt] {
		case tcp4:
			size = 4
		case tcp6:
			size = 16
		}
	}
	n := addressesAt + int(binary.BigEndian.Uint16(b[lengthAt:]))
	switch {
	case n > MaxHeader:
		return Header{}, 0, errTooLong
	case size > 0 && n < addressesAt+2*size+4:
		return Header{}, 0, errors.New("PROXY header is too short for its addresses")
	case len(b) < n:
		return Header{}, 0, ErrIncomplete
	case size == 0:
		return Header{}, n, nil
	}
	end := func(i int) netip.AddrPort {
		addr, _ := netip.AddrFromSlice(b[addressesAt+i*size:][:size])
		return netip.AddrPortFrom(addr.Unmap(), binary.BigEndian.Uint16(b[addressesAt+2*size+2*i:]))
	}
	return Header{Source: end(0), Destination: end(1)}, n, nil
}

var errTooLong = fmt.Errorf("PROXY header is longer than %d bytes", MaxHeader)

// checkV2 checks as much of the fixed part as has come.
func checkV2(b []byte) error {
	switch {
	case !agrees(b, v2Signature):
		return errNoHeader
	case len(b) > commandAt && b[commandAt] != commandLocal && b[commandAt] != commandProxy:
		return fmt.Errorf("PROXY header has the unknown version and command %#02x", b[commandAt])
	case len(b) > protocolAt && b[commandAt] == commandProxy && (b[protocolAt]>>4 > lastFamily || b[protocolAt]&0xf > lastTransport):
		return fmt.Errorf("PROXY header has the unknown protocol %#02x", b[protocolAt])
	case len(b) > lengthAt && addressesAt+int(b[lengthAt])<<8 > MaxHeader:
		return errTooLong
	case len(b) < addressesAt:
		return ErrIncomplete
	}
	return nil
}

// agrees reports whether b and text are the same as far as both go.
func agrees(b []byte, text string) bool {
	n := min(len(b), len(text))
	return string(b[:n]) == text[:n]
}

// AppendV2 appends a version 2 header to dst. Without both addresses it is a
// LOCAL header. Addresses of different families are both sent as IPv6.
func AppendV2(dst []byte, h Header) []byte {
	dst = append(dst, v2Signature...)
	source, destination := h.Source.Addr().Unmap(), h.Destination.Addr().Unmap()
	switch {
	case !source.IsValid() || !destination.IsValid():
		return append(dst, commandLocal, 0, 0, 0)
	case source.Is4() && destination.Is4():
		s, d := source.As4(), destination.As4()
		dst = append(append(append(dst, commandProxy, tcp4, 0, 2*4+4), s[:]...), d[:]...)
	default:
		s, d := source.As16(), destination.As16()
		dst = append(append(append(dst, commandProxy, tcp6, 0, 2*16+4), s[:]...), d[:]...)
	}
	dst = binary.BigEndian.AppendUint16(dst, h.Source.Port())
	return binary.BigEndian.AppendUint16(dst, h.Destination.Port())
}
