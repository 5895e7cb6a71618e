package budget

import (
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/loopcar/loopcar/eventloop"
)

// The kernel charges socket buffers to the container, and lets each grow to
// megabytes. So under a memory limit every stream starts with narrow buffers, and
// is widened a step at a time, while it moves bulk data and the pool has room.
// The wider steps may use only part of the pool, so that a few cannot take it all.
var steps = [...]struct{ bytes, poolPercent int64 }{
	{bytes: narrow},
	{64 << 10, 100},
	{512 << 10, 50},
	{4 << 20, 25},
}

const (
	narrow = 8 << 10
	// Reads under bulkRead are a conversation, which no window holds back.
	bulkRead = 1 << 10

	// SO_BUF_LOCK's bits: which buffers the kernel may not resize.
	lockSend    = 1
	lockReceive = 2
)

// Pool is the memory for wide windows. It may be used from any goroutine.
type Pool struct{ size, used atomic.Int64 }

// Resize sets the pool's size. Windows that are wide stay so.
func (p *Pool) Resize(bytes int64) { p.size.Store(bytes) }

// Limited reports whether sockets must be narrowed.
func (p *Pool) Limited() bool { return p.size.Load() > 0 }

// Scarce reports whether idle streams should give their windows back.
func (p *Pool) Scarce() bool { return p.used.Load() > p.size.Load()/2 }

// Narrow prepares a socket that has yet to listen or connect. The receive buffer
// is left unlocked until [Lock], because a locked one would also fix the window
// scale in the handshake, and the window could then never widen.
func Narrow(s eventloop.Socket) {
	setBuffer(s, unix.SO_RCVBUF, narrow)
	setBuffer(s, unix.SO_SNDBUF, narrow)
	_ = s.SetOption(unix.SOL_SOCKET, unix.SO_BUF_LOCK, lockSend) // Before Linux 5.14, windows stay under 64 KiB.
}

// Lock keeps a narrowed connection as it is, once its handshake has begun.
func Lock(c *eventloop.Conn) {
	_ = c.Socket().SetOption(unix.SOL_SOCKET, unix.SO_BUF_LOCK, lockSend|lockReceive)
	c.SetWriteLimit(narrow / 2)
}

// Window is the buffers of one direction of a connection: the source's for
// receiving and the sink's for sending. The zero Window is narrow.
type Window struct {
	step uint8
	// moved is the KiB of bulk data since the step began.
	moved uint16
}

// Wide reports whether the window holds any of the pool.
func (w *Window) Wide() bool { return w.step > 0 }

// Moved records a read of n bytes, and widens the window if it has earned that.
func (w *Window) Moved(n int, pool *Pool, source, sink *eventloop.Conn) {
	if n < bulkRead || int(w.step) == len(steps)-1 {
		return
	}
	w.moved += uint16(n >> 10)
	if int64(w.moved)<<10 < steps[w.step].bytes/4 {
		return
	}
	w.moved = 0
	more := cost(w.step+1) - cost(w.step)
	if pool.used.Add(more) > pool.size.Load()*steps[w.step+1].poolPercent/100 {
		pool.used.Add(-more)
		return
	}
	w.step++
	w.apply(source, sink)
}

// Shrink narrows the window again, if its buffers are empty.
func (w *Window) Shrink(pool *Pool, source, sink *eventloop.Conn) {
	if w.Wide() && source.Socket().Unread() == 0 && sink.Socket().Unsent() == 0 {
		w.Release(pool)
		w.apply(source, sink)
	}
}

// Release gives the window's memory back to the pool.
func (w *Window) Release(pool *Pool) {
	pool.used.Add(-cost(w.step))
	*w = Window{}
}

// cost counts the receive buffer, the send buffer and the write that may overshoot it.
func cost(step uint8) int64 {
	if step == 0 {
		return 0
	}
	return 2*steps[step].bytes + 64<<10
}

func (w *Window) apply(source, sink *eventloop.Conn) {
	bytes := int(steps[w.step].bytes)
	setBuffer(source.Socket(), unix.SO_RCVBUF, bytes)
	_ = source.Socket().SetOption(unix.IPPROTO_TCP, unix.TCP_WINDOW_CLAMP, bytes)
	setBuffer(sink.Socket(), unix.SO_SNDBUF, bytes)
	if w.Wide() {
		sink.SetWriteLimit(0)
	} else {
		sink.SetWriteLimit(narrow / 2)
	}
}

// setBuffer halves bytes, which the kernel doubles. Sizes beyond net.core.rmem_max
// and wmem_max take CAP_NET_ADMIN; without it the kernel grants what it may.
func setBuffer(s eventloop.Socket, option, bytes int) {
	forced := unix.SO_SNDBUFFORCE
	if option == unix.SO_RCVBUF {
		forced = unix.SO_RCVBUFFORCE
	}
	if bytes <= int(steps[1].bytes) || s.SetOption(unix.SOL_SOCKET, forced, bytes/2) != nil {
		_ = s.SetOption(unix.SOL_SOCKET, option, bytes/2)
	}
}
