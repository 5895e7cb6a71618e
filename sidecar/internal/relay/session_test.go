package relay

import (
	"testing"
	"unsafe"

	"github.com/loopcar/loopcar/eventloop"
)

// These are allocation size classes: a byte more costs 8,000 connections a quarter of a megabyte.
func TestAnIdleConnectionStaysSmall(t *testing.T) {
	if session, conn := unsafe.Sizeof(session{}), unsafe.Sizeof(eventloop.Conn{}); session > 288 || conn > 160 {
		t.Errorf("a session takes %d bytes, and each of its connections %d", session, conn)
	}
}
