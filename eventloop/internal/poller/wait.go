package poller

import (
	"os"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// Hold sleeps in the kernel until something is ready, or with unix.EINTR. It keeps its
// scheduler slot, which is the cheapest way to be woken. An ordinary blocking system
// call is dearer even than Park, because the runtime passes the slot from thread to thread.
func (p *Poller) Hold() ([]Event, error) {
	if p.parking.entered {
		p.parking.leave()
		// This thread may be the one that was watching the runtime's poller. Yielding
		// starts another, or the program's other sockets and timers would go unwatched.
		runtime.Gosched()
	}
	return p.epollWait(-1)
}

// Park is Hold without the slot: it waits like any goroutine that reads a socket.
func (p *Poller) Park() ([]Event, error) { return p.parking.wait() }

// parking waits for a poller through the runtime's. The runtime watches the
// gate, a second epoll instance, and the gate watches the poller only while it
// parks: otherwise each event would also wake one of the runtime's idle threads.
type parking struct {
	poller  *Poller
	gate    *os.File
	gateFD  int
	entered bool
	conn    syscall.RawConn

	// poll and its results are fields so that waiting allocates nothing.
	poll   func(uintptr) bool
	events []Event
	err    error
}

func (k *parking) open(p *Poller) (err error) {
	if k.gateFD, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC); err != nil {
		return os.NewSyscallError("epoll_create1", err)
	}
	// The runtime only watches files that do not block.
	err = os.NewSyscallError("fcntl", unix.SetNonblock(k.gateFD, true))
	k.poller, k.gate = p, os.NewFile(uintptr(k.gateFD), "epoll")
	if err != nil {
		return err
	}
	k.poll = func(uintptr) bool {
		k.events, k.err = p.Poll()
		return len(k.events) > 0 || k.err != nil
	}
	k.conn, err = k.gate.SyscallConn()
	return err
}

// admit puts a new epoll instance in the gate for good, while it is still empty:
// adding one makes the kernel walk all its registrations.
func (k *parking) admit(epoll int) error { return control(k.gateFD, unix.EPOLL_CTL_ADD, epoll, 0, 0) }

func (k *parking) wait() ([]Event, error) {
	if !k.entered {
		if err := control(k.gateFD, unix.EPOLL_CTL_MOD, k.poller.epoll, unix.EPOLLIN, 0); err != nil {
			return nil, err
		}
		k.entered = true
	}
	if err := k.conn.Read(k.poll); err != nil {
		return nil, err
	}
	return k.events, k.err
}

func (k *parking) leave() {
	if k.entered {
		_ = control(k.gateFD, unix.EPOLL_CTL_MOD, k.poller.epoll, 0, 0)
		k.entered = false
	}
}

func (k *parking) close() {
	if k.gate != nil {
		_ = k.gate.Close()
	}
}
