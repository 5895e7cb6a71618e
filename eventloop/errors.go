package eventloop

import (
	"errors"
	"fmt"
)

var (
	// ErrQueueFull means that a loop or the pool has as much waiting work as it may.
	ErrQueueFull = errors.New("eventloop: queue is full")
	// ErrStopped means that the loop or group has stopped, or is stopping.
	ErrStopped = errors.New("eventloop: stopped")
	// ErrClosed means that the connection, its output or the listener is closed.
	ErrClosed = errors.New("eventloop: closed")
	// ErrAborted is the cause of a close that [Conn.Abort] asked for.
	ErrAborted = errors.New("eventloop: connection aborted")
	// ErrOnLoop refuses a call that would have a loop wait for itself.
	ErrOnLoop = errors.New("eventloop: a loop cannot wait for itself")
	// ErrPanicked is wrapped by the error that a panic became.
	ErrPanicked = errors.New("eventloop: panic")
)

// panicError turns what recover returned into an error.
func panicError(value any) error {
	if err, ok := value.(error); ok {
		return fmt.Errorf("%w: %w", ErrPanicked, err)
	}
	return fmt.Errorf("%w: %v", ErrPanicked, value)
}
