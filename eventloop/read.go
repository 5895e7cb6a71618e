package eventloop

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// One connection gets at most this many reads, and about this many bytes, in a turn.
	readsPerTurn = 16
	bytesPerTurn = 256 << 10
	// smallRead keeps ordinary traffic within the first pages of the read buffer,
	// and bulkRead makes copying bulk cost little more than half as much.
	smallRead = 64 << 10
	bulkRead  = 256 << 10
	// resetGrace is how long the last bytes of a reset connection may wait for a slow sink.
	resetGrace = time.Second
)

// errWait ends a round of reading that something other than the socket will restart.
var errWait = errors.New("waiting for the sink")

// PauseReads leaves input in the kernel, whose flow control then slows the peer.
// Nothing is lost if the peer finishes meanwhile, but a reset closes the connection.
func (c *Conn) PauseReads() { c.state |= paused }

// ResumeReads ends a pause.
func (c *Conn) ResumeReads() {
	if c.has(paused) {
		c.state &^= paused
		c.readLater()
	}
}

// SetReadLimit keeps each read to at most n bytes. 0 lifts the limit.
func (c *Conn) SetReadLimit(n int) { c.readLimit = int32(min(max(n, 0), bulkRead)) }

// readLater has the next turn read what no new event will announce.
func (c *Conn) readLater() {
	if c.has(readable|broken) && !c.has(listedUnfinished|closed) {
		c.state |= listedUnfinished
		c.loop.unfinished = append(c.loop.unfinished, c)
	}
}

func (l *Loop) resumeReads() int {
	for i, c := range l.resuming {
		l.resuming[i] = nil
		c.state &^= listedUnfinished
		c.guarded((*Conn).read)
		l.finishStep()
		l.now = now()
	}
	return len(l.resuming)
}

func (c *Conn) reading() bool { return !c.has(connecting | paused | inputEnded | closing | closed) }

func (c *Conn) read() {
	c.state &^= waiting
	for reads, total := 0, 0; c.has(readable) && c.reading() && !c.has(waiting); reads++ {
		if reads == readsPerTurn || total >= bytesPerTurn {
			c.readLater()
			return
		}
		n, err := c.readOnce()
		total += n
		switch {
		case err == nil && n == 0:
			c.endInput()
		case err == nil, errors.Is(err, unix.EINTR):
		case errors.Is(err, unix.EAGAIN):
			c.state &^= readable | urgent
		case errors.Is(err, errWait):
			c.state |= waiting
		default:
			c.fail(err)
		}
		c.loop.deliverNotices()
	}
	switch {
	case !c.has(broken) || c.has(closed|connecting):
	case !c.has(waiting):
		c.failBroken()
	case !c.has(reprieve):
		c.state |= reprieve
		c.After(resetGrace, c.failBroken)
	}
}

// readOnce passes one read to the handlers. It returns 0 and nil at the end of
// input, and unix.EINTR to be called again.
func (c *Conn) readOnce() (int, error) {
	if c.sink != nil {
		n, err := c.forward()
		if n > 0 {
			c.head().PassForward(n)
		}
		return n, err
	}
	data, err := c.receive(c.readSize(), 0)
	if len(data) > 0 {
		c.head().PassRead(data)
	}
	return len(data), err
}

func (c *Conn) readSize() int {
	switch {
	case c.readLimit > 0:
		return int(c.readLimit)
	case c.has(bulk):
		return bulkRead
	default:
		return smallRead
	}
}

// receive reads into the loop's one buffer.
func (c *Conn) receive(size, flags int) ([]byte, error) {
	l := c.loop
	if len(l.readBuffer) < size {
		l.readBuffer = make([]byte, max(size, smallRead))
	}
	n, err := c.Socket().receive(l.readBuffer[:size], flags)
	if err != nil {
		return nil, err
	}
	// A short read emptied the socket, so the call that would only say so is saved.
	// The end of input and an urgent byte also cut a read short, with no event to follow,
	// and so does a passed descriptor on a Unix socket.
	if n < size && flags == 0 && !c.has(hungUp|urgent|foreign) {
		c.state &^= readable
	}
	return l.readBuffer[:n:n], nil
}

func (c *Conn) endInput() {
	// The kernel reports a failure once. If a write got it, reading just ends, and
	// only EPIPE says that the peer had finished first.
	if c.err != nil && !errors.Is(c.err, unix.EPIPE) {
		c.fail(c.err)
		return
	}
	c.state |= inputEnded
	c.head().PassEndOfInput()
}
