package load

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"
)

// Pattern is a kind of traffic.
type Pattern struct {
	// Connections is the number that carry requests, each one at a time.
	Connections int
	// Rate spaces requests evenly at so many a second. With 0, each follows the last reply.
	Rate int
	// Reconnect gives each request a connection of its own, which the backend closes.
	Reconnect bool
	// Bulk adds one stream to the backend, as fast as it will go.
	Bulk bool
	// Uploads makes each request 128 KiB on a new connection, one after another. It goes with no other field.
	Uploads bool
}

// Tally is what a run achieved. Only verified requests and bytes count.
type Tally struct {
	Elapsed time.Duration
	// Latencies has one entry for each request, and is valid until the next run.
	Latencies []time.Duration
	BulkBytes int64
}

type conn struct {
	fd       int // -1 until the first request
	message  [messageSize]byte
	received int
	began    time.Time
}

// Client plays a Pattern.
type Client struct {
	pattern   Pattern
	addr      netip.AddrPort
	epoll     int
	conns     []conn
	free      chan int // the conns that have no request under way, longest idle first
	serial    uint64
	latencies []time.Duration
}

// Open returns a client that has made one request on each of its connections.
func Open(addr netip.AddrPort, pattern Pattern) (*Client, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, err
	}
	c := &Client{pattern: pattern, addr: addr, epoll: epoll, free: make(chan int, pattern.Connections)}
	// Batches stay well within any listener's backlog.
	const batch = 64
	for i := range pattern.Connections {
		c.conns = append(c.conns, conn{fd: -1})
		err = c.send(i, time.Now())
		if err == nil && (len(c.conns)%batch == 0 || len(c.conns) == pattern.Connections) {
			err = c.finish()
		}
		if err != nil {
			c.Close()
			return nil, fmt.Errorf("after %d connections: %w", len(c.free), err)
		}
	}
	return c, nil
}

// Close closes the connections.
func (c *Client) Close() {
	for i := range c.conns {
		c.conns[i].close()
	}
	unix.Close(c.epoll)
}

func (c *conn) close() {
	if c.fd >= 0 {
		unix.Close(c.fd)
		c.fd = -1
	}
}

// Run plays the pattern for d and waits for the last reply. One wrong or missing byte is an error.
func (c *Client) Run(d time.Duration) (Tally, error) {
	c.latencies = c.latencies[:0]
	began := time.Now()
	var bytes int64
	var requestErr, bulkErr error
	switch {
	case c.pattern.Uploads:
		requestErr = c.upload(began, d)
	case !c.pattern.Bulk:
		requestErr = c.request(began, d)
	case len(c.conns) == 0:
		bytes, bulkErr = stream(c.addr, thenSink, d)
	default:
		// The stream gives way on this core, so that requests wait for it in the proxy alone.
		done := aside(true, func() { bytes, bulkErr = stream(c.addr, thenSinkLow, d) })
		requestErr = c.request(began, d)
		<-done
	}
	return Tally{time.Since(began), c.latencies, bytes}, errors.Join(requestErr, bulkErr)
}

func (c *Client) upload(began time.Time, d time.Duration) error {
	for now := began; now.Sub(began) < d; now = time.Now() {
		if _, err := stream(c.addr, thenSink, 0); err != nil {
			return err
		}
		c.latencies = append(c.latencies, time.Since(now))
	}
	return nil
}

func (c *Client) request(began time.Time, d time.Duration) error {
	end, due := began.Add(d), began
	for now := began; now.Before(end); now = time.Now() {
		for len(c.free) > 0 && !due.After(now) {
			since := time.Now()
			if c.pattern.Rate > 0 {
				// Counting from when it was due charges a stall to every request that it held up.
				since, due = due, due.Add(time.Second/time.Duration(c.pattern.Rate))
			}
			if err := c.send(<-c.free, since); err != nil {
				return err
			}
		}
		until := end
		if len(c.free) > 0 && due.Before(end) {
			until = due
		}
		if err := c.collect(time.Until(until)); err != nil {
			return err
		}
	}
	return c.finish()
}

func (c *Client) finish() error {
	for deadline := time.Now().Add(patience); len(c.free) < len(c.conns); {
		if time.Now().After(deadline) {
			return fmt.Errorf("%d requests had no reply in %v", len(c.conns)-len(c.free), patience)
		}
		if err := c.collect(time.Until(deadline)); err != nil {
			return err
		}
	}
	return nil
}

// send makes each request unlike any other, so that a stale or misrouted reply shows.
func (c *Client) send(i int, since time.Time) (err error) {
	conn := &c.conns[i]
	conn.began, conn.received, conn.message[0] = since, 0, keepOpen
	if c.pattern.Reconnect {
		conn.message[0] = thenClose
	}
	c.serial++
	var serial [8]byte
	binary.BigEndian.PutUint64(serial[:], c.serial)
	hex.Encode(conn.message[1:], serial[:])

	if conn.fd >= 0 {
		return writeAll(conn.fd, conn.message[:])
	}
	if conn.fd, err = dial(c.addr, conn.message[:]); err != nil {
		return err
	}
	return watch(c.epoll, conn.fd, i)
}

func (c *Client) collect(timeout time.Duration) error {
	var space [64]unix.EpollEvent
	events, err := wait(c.epoll, space[:], timeout)
	for _, event := range events {
		conn := &c.conns[event.Fd]
		done, err := conn.receive()
		if err != nil {
			return err
		}
		if done {
			c.latencies = append(c.latencies, time.Since(conn.began))
			c.free <- int(event.Fd)
		}
	}
	return err
}

func (c *conn) receive() (done bool, err error) {
	var space [2 * messageSize]byte
	n, err := read(c.fd, space[:])
	closing := c.message[0] == thenClose
	switch {
	case err != nil:
		return false, fmt.Errorf("read: %w", err)
	case n == 0 && closing && c.received == messageSize:
		c.close()
		return true, nil
	case n == 0:
		return false, errors.New("the connection closed early")
	case !bytes.HasPrefix(c.message[c.received:], space[:n]):
		return false, errors.New("a reply differs from its request")
	}
	c.received += n
	return c.received == messageSize && !closing, nil
}
