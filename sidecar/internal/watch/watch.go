// Package watch tells when a file may have changed.
//
// Comparing the file's status is what finds a change. Inotify only makes that
// prompt, and tells when a writer has yet to close the file.
package watch

import (
	"context"
	"path/filepath"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/sys/unix"
)

// pace is how often a file is looked at.
type pace struct {
	// poll is the time between looks when nothing prompts one.
	poll time.Duration
	// settle is how long a changed file must stay the same before it is reported.
	settle time.Duration
	// patience is how long to wait for a writer that has fallen silent without closing.
	patience time.Duration
}

var (
	// The slow poll covers what inotify misses, such as network file systems.
	withInotify = pace{poll: 5 * time.Second, settle: 20 * time.Millisecond, patience: 10 * time.Second}
	// Together these keep a change within two seconds of its cause.
	withoutInotify = pace{poll: 500 * time.Millisecond, settle: 250 * time.Millisecond}
)

// File signals whenever the file at path may have changed since the call: it
// was written, replaced, removed or brought back, or a symbolic link now leads
// elsewhere. Call it before the first read of the file, so that no change falls
// between the two. Signals that nobody has taken merge into one. The channel is
// never closed; watching ends with ctx.
func File(ctx context.Context, path string, log logr.Logger) <-chan struct{} {
	n, err := newInotify(ctx, filepath.Clean(path))
	if err != nil {
		log.Info("Polling the file, because inotify is not available", "path", path, "cause", err.Error())
		return start(ctx, path, sleeper{}, withoutInotify)
	}
	return start(ctx, path, n, withInotify)
}

// notifier waits for signs of a change.
type notifier interface {
	// wait returns on a sign, or after d.
	wait(ctx context.Context, d time.Duration)
	// writes returns how many writers have finished, and whether one is at work.
	writes() (finished int, open bool)
}

// sleeper is the notifier that notices nothing.
type sleeper struct{}

func (sleeper) writes() (int, bool) { return 0, false }

func (sleeper) wait(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}

// version tells one state of a file from another. A missing file has a version too.
type version struct {
	device, inode uint64
	size          int64
	changed       unix.Timespec
	// finished tells apart two writes within one tick of the file system's clock.
	finished int
}

type watcher struct {
	path string
	n    notifier
	pace
}

func start(ctx context.Context, path string, n notifier, p pace) <-chan struct{} {
	w := watcher{path, n, p}
	changes := make(chan struct{}, 1)
	reported := w.version()
	go func() {
		for ctx.Err() == nil {
			n.wait(ctx, p.poll)
			if w.version() == reported {
				continue
			}
			if reported = w.settled(ctx); ctx.Err() != nil {
				return
			}
			select {
			case changes <- struct{}{}:
			default:
			}
		}
	}()
	return changes
}

// settled waits until the file has stopped changing.
func (w watcher) settled(ctx context.Context) version {
	last, since := w.version(), time.Now()
	for ctx.Err() == nil {
		quiet := w.settle
		if _, open := w.n.writes(); open {
			quiet = w.patience
		}
		left := quiet - time.Since(since)
		if left <= 0 {
			break
		}
		w.n.wait(ctx, left)
		if now := w.version(); now != last {
			last, since = now, time.Now()
		}
	}
	return last
}

func (w watcher) version() version {
	var st unix.Stat_t
	if unix.Stat(w.path, &st) != nil {
		return version{}
	}
	finished, _ := w.n.writes()
	return version{device: st.Dev, inode: st.Ino, size: st.Size, changed: st.Ctim, finished: finished}
}
