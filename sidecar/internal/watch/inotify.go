package watch

import (
	"context"
	"encoding/binary"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// Directories are not watched for writes, or a log beside the file would wake us with every line.
	dirEvents  = unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVE | unix.IN_CLOSE_WRITE | unix.IN_MOVE_SELF | unix.IN_ONLYDIR
	fileEvents = unix.IN_MODIFY | unix.IN_CLOSE_WRITE | unix.IN_ATTRIB
)

// inotify watches a file, the directory that names it, and the directory that
// really holds it. It speaks to the kernel directly because fsnotify does not
// report the closing of a file.
type inotify struct {
	path    string
	events  *os.File
	buf     [4096]byte
	watches struct{ file, holder, namer int } // descriptors; -1 where there is nothing to watch
	name    string                            // of the file within its holder

	finished int
	open     bool
}

func newInotify(ctx context.Context, path string) (*inotify, error) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil, os.NewSyscallError("inotify_init1", err)
	}
	n := &inotify{path: path, events: os.NewFile(uintptr(fd), "inotify")}
	if err := n.rewatch(); err != nil {
		_ = n.events.Close()
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = n.events.Close() })
	return n, nil
}

func (n *inotify) writes() (int, bool) { return n.finished, n.open }

func (n *inotify) wait(_ context.Context, d time.Duration) {
	// Reading fails at the deadline or at the end of the context, and the caller looks at both.
	_ = n.events.SetReadDeadline(time.Now().Add(d))
	size, _ := n.events.Read(n.buf[:])
	for rest := n.buf[:size]; len(rest) > 0; {
		var e unix.InotifyEvent
		head, _ := binary.Decode(rest, binary.NativeEndian, &e)
		end := head + int(e.Len)
		n.note(int(e.Wd), e.Mask, unix.ByteSliceToString(rest[head:end]))
		rest = rest[end:]
	}
	_ = n.rewatch() // the poll covers a directory that is gone for now
}

func (n *inotify) note(watch int, mask uint32, name string) {
	ours := watch == n.watches.file || watch == n.watches.holder && name == n.name
	switch {
	case mask&unix.IN_Q_OVERFLOW != 0:
		n.open = false
	case !ours:
	case mask&unix.IN_CLOSE_WRITE != 0:
		n.finished++
		n.open = false
	case mask&unix.IN_MODIFY != 0:
		n.open = true
	case mask&unix.IN_CREATE != 0:
		// A new link of either kind leads to a file that is already whole.
		var st unix.Stat_t
		n.open = unix.Lstat(n.path, &st) == nil && st.Mode&unix.S_IFMT == unix.S_IFREG && st.Nlink == 1
	case mask&(unix.IN_MOVE|unix.IN_DELETE) != 0:
		n.open = false
	}
}

// rewatch points the watches at wherever the path leads now.
func (n *inotify) rewatch() error {
	target, err := filepath.EvalSymlinks(n.path)
	if err != nil {
		target = n.path
	}
	conn, err := n.events.SyscallConn()
	if err != nil {
		return err
	}
	var refused error
	err = conn.Control(func(raw uintptr) {
		fd, old, now := int(raw), n.watches, &n.watches
		now.namer, refused = unix.InotifyAddWatch(fd, filepath.Dir(n.path), dirEvents)
		now.holder, _ = unix.InotifyAddWatch(fd, filepath.Dir(target), dirEvents)
		now.file, _ = unix.InotifyAddWatch(fd, target, fileEvents)
		for _, w := range []int{old.file, old.holder, old.namer} {
			if w > 0 && !slices.Contains([]int{now.file, now.holder, now.namer}, w) {
				_, _ = unix.InotifyRmWatch(fd, uint32(w))
			}
		}
	})
	if err != nil {
		return err
	}
	n.name = filepath.Base(target)
	return os.NewSyscallError("inotify_add_watch", refused)
}
