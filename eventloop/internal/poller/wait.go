package poller

import (
	"os"
	"runtime"
	"syscall"
	"time"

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
		p.parking.rouseAt = 0
	}
	return p.epollWait(-1)
}

// Park is Hold without the slot: it waits like any goroutine that reads a socket.
func (p *Poller) Park() ([]Event, error) { return p.parking.wait() }

// rouseAfter is long enough that a loop which parks between small jobs never pays for a rousing.
const rouseAfter = int64(5 * time.Millisecond)

// BeginTurn is called after every select, with a monotonic time in nanoseconds.
//
// The thread that wakes from Park is the one that was watching the runtime's poller,
// and raw system calls leave the runtime's monitor asleep. If the caller then
// never sleeps, nothing watches the program's other sockets.
func (p *Poller) BeginTurn(now int64) {
	switch k := &p.parking; {
	case k.slept:
		k.slept, k.rouseAt = false, now+rouseAfter
	case k.rouseAt != 0 && now >= k.rouseAt:
		k.rouseAt = 0
		RouseRuntime()
	}
}

// RouseRuntime wakes the runtime's monitor, as any ordinary system call does. For as
// long as a goroutine runs, the monitor then polls sockets and preempts busy goroutines.
func RouseRuntime() { _, _, _ = unix.Syscall(unix.SYS_GETPID, 0, 0, 0) }

// parking waits for a poller through the runtime's. The runtime watches the
// gate, a second epoll instance, and the gate watches the poller only while it
// parks: otherwise each event would also wake one of the runtime's idle threads.
type parking struct {
	poller  *Poller
	gate    *os.File
	gateFD  int
	entered bool
	conn    syscall.RawConn

	slept   bool  // since the last BeginTurn
	rouseAt int64 // or 0, once another thread watches the runtime's poller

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
		done := len(k.events) > 0 || k.err != nil
		k.slept = k.slept || !done
		return done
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
