package eventloop

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// pipeSize was measured: 64 KiB pipes take more calls, and 1 MiB ones leave the cache.
	pipeSize = bulkRead
	// maxPipes bounds the descriptors that slow readers can pin, and the group's
	// share of fs.pipe-user-pages-soft. Beyond it, bulk data is copied.
	maxPipes = 32
	// pipeRetry is how long a loop copies after the kernel has refused it a large pipe.
	pipeRetry = 10 * time.Second
)

// A pipe carries spliced bytes from one socket to another.
type pipe struct {
	out, in int
	len     int
}

// takePipe returns an empty pipe, or nil if there is none to be had.
func (l *Loop) takePipe() *pipe {
	if p := l.group.sparePipe(); p != nil {
		return p
	}
	if l.now < l.noPipesUntil {
		return nil
	}
	var fds [2]int
	if l.group.pipes.Add(1) > maxPipes || unix.Pipe2(fds[:], unix.O_NONBLOCK|unix.O_CLOEXEC) != nil {
		l.group.pipes.Add(-1)
		return nil
	}
	p := &pipe{out: fds[0], in: fds[1]}
	if _, err := unix.FcntlInt(uintptr(p.in), unix.F_SETPIPE_SZ, pipeSize); err != nil {
		// Over its user's limit a pipe holds two pages, which is worse than copying.
		p.close(l.group)
		l.noPipesUntil = after(l.now, pipeRetry)
		return nil
	}
	return p
}

// returnPipe keeps about one spare for each worker. They are the group's, or idle loops would use up maxPipes.
func (l *Loop) returnPipe(p *pipe) {
	if g := l.group; len(g.sparePipes) < l.options.Workers {
		g.sparePipes <- p
	} else {
		p.close(g)
	}
}

func (g *Group) sparePipe() *pipe {
	select {
	case p := <-g.sparePipes:
		return p
	default:
		return nil
	}
}

func (g *Group) closeSparePipes() {
	for p := g.sparePipe(); p != nil; p = g.sparePipe() {
		p.close(g)
	}
}

func (p *pipe) close(g *Group) {
	Socket(p.out).close()
	Socket(p.in).close()
	g.pipes.Add(-1)
}

func (p *pipe) fill(from *Conn, size int) (n int, err error) {
	p.len, err = splice(int(from.fd), p.in, size)
	return p.len, err
}

// sendTo goes on to EAGAIN, because a signal too can cut a splice short, and no event follows that.
func (p *pipe) sendTo(c *Conn) (sent int) {
	for p.len > 0 && c.has(sendable) {
		n, err := splice(p.out, int(c.fd), p.len)
		p.len -= n
		sent += n
		if n == 0 && !errors.Is(err, unix.EINTR) {
			c.sendFellShort(err)
		}
	}
	return sent
}

func splice(from, to, size int) (int, error) {
	n, _, errno := unix.RawSyscall6(unix.SYS_SPLICE, uintptr(from), 0, uintptr(to), 0, uintptr(size), unix.SPLICE_F_MOVE|unix.SPLICE_F_NONBLOCK)
	return result(n, errno)
}
