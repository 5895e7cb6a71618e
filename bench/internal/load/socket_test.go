package load

import (
	"runtime"
	"testing"

	"golang.org/x/sys/unix"
)

// The collector signals a goroutine every few microseconds until it stops.
func TestABurstOfSignalsDoesNotTimeOutARead(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2))
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer unix.Close(fds[0])
	defer unix.Close(fds[1])
	if err := block(fds[0]); err != nil {
		t.Fatal(err)
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	reader, written := unix.Gettid(), make(chan error, 1)
	go func() {
		for range 2000 {
			_ = unix.Tgkill(unix.Getpid(), reader, unix.SIGURG)
			_ = unix.Nanosleep(&unix.Timespec{Nsec: 1}, nil) // or the signals would merge
		}
		written <- writeAll(fds[1], []byte{1})
	}()
	if err := readFull(fds[0], make([]byte, 1)); err != nil {
		t.Errorf("read: %v", err)
	}
	if err := <-written; err != nil {
		t.Errorf("write: %v", err)
	}
}
