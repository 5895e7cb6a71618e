// Package poller is one epoll instance, with a way to wake it and an alarm clock.
package poller

import (
	"errors"
	"fmt"
	"math"
	"os"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Token comes back with every event of the descriptor that it was added with.
type Token uint64

// The tokens of the poller's own events.
const (
	Woken Token = math.MaxUint64 - iota
	Alarm
)

// Event is one ready descriptor.
type Event unix.EpollEvent

// Token returns what the descriptor was added with.
func (e *Event) Token() Token { return Token(uint32(e.Fd)) | Token(uint32(e.Pad))<<32 }

// batch bounds the events of one turn. Epoll rotates the rest to the front of the next.
const batch = 256

// Poller belongs to one goroutine, but for Wake and Remove.
type Poller struct {
	// mu keeps other goroutines off descriptor numbers that are being closed or replaced.
	mu    sync.RWMutex
	epoll int
	wake  int
	alarm int

	parking parking
	events  [batch]Event
}

// Open returns a poller with nothing added.
func Open() (_ *Poller, err error) {
	p := &Poller{epoll: -1, wake: -1, alarm: -1}
	defer func() {
		if err != nil {
			p.Close()
		}
	}()
	if p.wake, err = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK); err != nil {
		return nil, os.NewSyscallError("eventfd", err)
	}
	// A timerfd has nanoseconds where epoll_wait has milliseconds, and no signal restarts it.
	if p.alarm, err = unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_CLOEXEC|unix.TFD_NONBLOCK); err != nil {
		return nil, os.NewSyscallError("timerfd_create", err)
	}
	if err = p.parking.open(p); err != nil {
		return nil, err
	}
	return p, p.Reopen()
}

// Reopen replaces the epoll instance, and so forgets all that was added. A failure changes nothing.
func (p *Poller) Reopen() error {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return os.NewSyscallError("epoll_create1", err)
	}
	// Edge-triggered, so that neither ever has to be read.
	const edge = unix.EPOLLIN | unix.EPOLLET
	err = errors.Join(
		p.parking.admit(epoll),
		control(epoll, unix.EPOLL_CTL_ADD, p.wake, edge, Woken),
		control(epoll, unix.EPOLL_CTL_ADD, p.alarm, edge, Alarm),
	)
	if err != nil {
		closeFD(&epoll)
		return err
	}
	p.parking.leave()
	p.mu.Lock()
	defer p.mu.Unlock()
	closeFD(&p.epoll)
	p.epoll = epoll
	return nil
}

// Add starts reporting the given epoll events of fd.
func (p *Poller) Add(fd int, events uint32, token Token) error {
	return control(p.epoll, unix.EPOLL_CTL_ADD, fd, events, token)
}

// Remove stops reporting fd. If it cannot, the events that go on coming end in a Reopen.
func (p *Poller) Remove(fd int) {
	p.mu.RLock()
	defer p.mu.RUnlock()
	_ = control(p.epoll, unix.EPOLL_CTL_DEL, fd, 0, 0)
}

// Wake produces a Woken event. After Close it does nothing.
func (p *Poller) Wake() {
	p.mu.RLock()
	defer p.mu.RUnlock()
	if p.wake >= 0 {
		one := uint64(1)
		_, _, _ = unix.RawSyscall(unix.SYS_WRITE, uintptr(p.wake), uintptr(unsafe.Pointer(&one)), unsafe.Sizeof(one))
	}
}

// SetAlarm produces an Alarm event after d, in place of any alarm set before.
func (p *Poller) SetAlarm(d time.Duration) error {
	spec := unix.ItimerSpec{Value: unix.NsecToTimespec(max(int64(d), 1))} // 0 would disarm it
	return os.NewSyscallError("timerfd_settime", unix.TimerfdSettime(p.alarm, 0, &spec, nil))
}

// Poll returns what is ready now. The events are valid until the next Poll, Hold or Park.
func (p *Poller) Poll() ([]Event, error) { return p.epollWait(0) }

// epollWait keeps the goroutine's scheduler slot. A signal makes it return unix.EINTR.
func (p *Poller) epollWait(milliseconds int) ([]Event, error) {
	n, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(p.epoll), uintptr(unsafe.Pointer(&p.events)), batch, uintptr(milliseconds), 0, 0)
	switch errno {
	case 0:
		return p.events[:n], nil
	case unix.EINTR:
		return nil, errno
	default:
		return nil, fmt.Errorf("epoll_wait: %w", errno)
	}
}

// Close releases the poller's descriptors.
func (p *Poller) Close() {
	p.parking.close()
	p.mu.Lock()
	defer p.mu.Unlock()
	closeFD(&p.epoll)
	closeFD(&p.wake)
	closeFD(&p.alarm)
}

func control(epoll, op, fd int, events uint32, token Token) error {
	event := unix.EpollEvent{Events: events, Fd: int32(token), Pad: int32(token >> 32)}
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(epoll, op, fd, &event))
}

func closeFD(fd *int) {
	if *fd >= 0 {
		_ = unix.Close(*fd)
	}
	*fd = -1
}
