package eventloop

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Socket is the descriptor of a non-blocking socket.
//
// Its calls cannot block, so they bypass the Go scheduler. An ordinary system
// call wakes the runtime's monitor thread, which on a mostly idle loop costs more than the call.
type Socket int

// SetOption sets an integer socket option.
func (s Socket) SetOption(level, name, value int) error {
	v := int32(value)
	return s.setOption(level, name, unsafe.Pointer(&v), unsafe.Sizeof(v))
}

// Info returns the kernel's view of a TCP connection.
func (s Socket) Info() (info unix.TCPInfo, err error) {
	err = s.option(unix.IPPROTO_TCP, unix.TCP_INFO, unsafe.Pointer(&info), unsafe.Sizeof(info))
	return info, err
}

// Unread returns the number of bytes that the kernel has received and not yet given out.
func (s Socket) Unread() int { return s.ioctl(unix.SIOCINQ) }

// Unsent returns the number of bytes that the kernel has taken and not yet put on the wire.
func (s Socket) Unsent() int { return s.ioctl(unix.SIOCOUTQNSD) }

func (s Socket) atUrgentMark() bool { return s.ioctl(unix.SIOCATMARK) != 0 }

func (s Socket) ioctl(request uintptr) int {
	var v int32
	_, _, _ = unix.RawSyscall(unix.SYS_IOCTL, uintptr(s), request, uintptr(unsafe.Pointer(&v)))
	return int(v)
}

func (s Socket) setOption(level, name int, value unsafe.Pointer, size uintptr) error {
	_, _, errno := unix.RawSyscall6(unix.SYS_SETSOCKOPT, uintptr(s), uintptr(level), uintptr(name), uintptr(value), size, 0)
	return callError("setsockopt", errno)
}

func (s Socket) option(level, name int, value unsafe.Pointer, size uintptr) error {
	length := uint32(size)
	_, _, errno := unix.RawSyscall6(unix.SYS_GETSOCKOPT, uintptr(s), uintptr(level), uintptr(name), uintptr(value), uintptr(unsafe.Pointer(&length)), 0)
	return callError("getsockopt", errno)
}

// setLinger chooses whether closing the socket resets it.
func (s Socket) setLinger(reset bool) {
	var linger unix.Linger
	if reset {
		linger.Onoff = 1
	}
	_ = s.setOption(unix.SOL_SOCKET, unix.SO_LINGER, unsafe.Pointer(&linger), unsafe.Sizeof(linger))
}

func (s Socket) checkStream() error {
	var kind int32
	if err := s.option(unix.SOL_SOCKET, unix.SO_TYPE, unsafe.Pointer(&kind), unsafe.Sizeof(kind)); err != nil || kind == unix.SOCK_STREAM {
		return err
	}
	return unix.EPROTOTYPE
}

// takeError returns and clears the reason that the socket failed.
func (s Socket) takeError() error {
	var errno int32
	if err := s.option(unix.SOL_SOCKET, unix.SO_ERROR, unsafe.Pointer(&errno), unsafe.Sizeof(errno)); err != nil || errno == 0 {
		return err
	}
	return unix.Errno(errno)
}

// receive and send use recvfrom and sendto, which skip the file layer's checks that read and write make.
func (s Socket) receive(buffer []byte, flags int) (int, error) {
	n, _, errno := unix.RawSyscall6(unix.SYS_RECVFROM, uintptr(s), uintptr(unsafe.Pointer(unsafe.SliceData(buffer))), uintptr(len(buffer)), uintptr(flags), 0, 0)
	return result(n, errno)
}

func (s Socket) send(data []byte, flags int) (int, error) {
	n, _, errno := unix.RawSyscall6(unix.SYS_SENDTO, uintptr(s), uintptr(unsafe.Pointer(unsafe.SliceData(data))), uintptr(len(data)), uintptr(flags|unix.MSG_NOSIGNAL), 0, 0)
	return result(n, errno)
}

// shutdownWrite fails only on a socket that has failed, which epoll reports.
func (s Socket) shutdownWrite() {
	_, _, _ = unix.RawSyscall(unix.SYS_SHUTDOWN, uintptr(s), unix.SHUT_WR, 0)
}

func (s Socket) close() { _, _, _ = unix.RawSyscall(unix.SYS_CLOSE, uintptr(s), 0, 0) }

func (s Socket) reset() {
	s.setLinger(true)
	s.close()
}

// result leaves the error a bare number, which takes no allocation.
func result(n uintptr, errno unix.Errno) (int, error) {
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}

func callError(name string, errno unix.Errno) error {
	if errno != 0 {
		return os.NewSyscallError(name, errno)
	}
	return nil
}
