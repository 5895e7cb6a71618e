package relay

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/loopcar/loopcar/eventloop"
	"github.com/loopcar/loopcar/sidecar/health"
)

// An outcome is a health.CloseReason in one byte.
type outcome uint8

const (
	finished outcome = iota
	clientReset
	serverReset
	peerTimeout
	connectFailed
	idleTimeout
	halfCloseTimeout
	shutDown
	failed
)

func (o outcome) reason() health.CloseReason {
	return [...]health.CloseReason{
		finished: health.ClosedFinished, clientReset: health.ClosedClientReset, serverReset: health.ClosedServerReset,
		peerTimeout: health.ClosedPeerTimeout, connectFailed: health.ClosedConnectFailed, idleTimeout: health.ClosedIdle,
		halfCloseTimeout: health.ClosedHalfClose, shutDown: health.ClosedShutdown, failed: health.ClosedError,
	}[o]
}

// conclude records the first thing that went wrong. The rest follow from it.
func (s *session) conclude(why outcome) {
	if s.outcome == finished {
		s.outcome = why
	}
}

func outcomeOf(from side, err error) outcome {
	switch {
	case errors.Is(err, unix.ECONNRESET), errors.Is(err, unix.EPIPE):
		return [...]outcome{client: clientReset, server: serverReset}[from]
	case errors.Is(err, eventloop.ErrStopped):
		return shutDown
	case connectErrorOf(err) == health.ConnectTimeout, connectErrorOf(err) == health.ConnectUnreachable:
		return peerTimeout
	default:
		return failed
	}
}

var errUnresolved = errors.New("the name has no address")

func connectErrorOf(err error) health.ConnectError {
	switch {
	case errors.Is(err, unix.ECONNREFUSED):
		return health.ConnectRefused
	case errors.Is(err, unix.ETIMEDOUT):
		return health.ConnectTimeout
	case errors.Is(err, unix.EHOSTUNREACH), errors.Is(err, unix.ENETUNREACH):
		return health.ConnectUnreachable
	case errors.Is(err, errUnresolved):
		return health.ConnectUnresolved
	default:
		return health.ConnectOther
	}
}
