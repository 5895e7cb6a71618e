// Package logging is the sidecar's log: a JSON object a line, rate-limited by
// message, and written by another goroutine so that an event loop never waits
// for it. Whatever is dropped is counted in a later line.
package logging

import (
	"context"
	"io"
	"log/slog"
	"time"

	"github.com/go-logr/logr"

	"github.com/loopcar/loopcar/sidecar/config"
)

// flushTimeout bounds how long a blocked output can delay the exit.
const flushTimeout = time.Second

// Level controls a logger from New. It is safe for concurrent use.
type Level struct {
	level   slog.LevelVar
	limiter *limiter
	queue   *queue
}

// New returns a logger that writes to w, at Info. V(1) is Debug. Messages
// should be constants, since each has a rate limit of its own.
func New(w io.Writer) (logr.Logger, *Level) {
	l := &Level{queue: &queue{out: w}}
	options := &slog.HandlerOptions{Level: &l.level, ReplaceAttr: readable}
	l.queue.notices = slog.NewJSONHandler(w, options)
	lines := slog.NewJSONHandler(l.queue, options)
	l.limiter = newLimiter(lines)
	return logr.FromSlogHandler(handler{lines, l.limiter}), l
}

// Set changes the least severe level that is logged.
func (l *Level) Set(level config.LogLevel) {
	switch level {
	case config.Debug:
		l.level.Set(slog.LevelDebug)
	case config.Info:
		l.level.Set(slog.LevelInfo)
	case config.Error:
		l.level.Set(slog.LevelError)
	}
}

// Flush waits, for a second at most, until all that was logged is written.
func (l *Level) Flush() {
	l.limiter.report()
	select {
	case <-l.queue.drained():
	case <-time.After(flushTimeout):
	}
}

// handler passes on the records that the limiter allows.
type handler struct {
	slog.Handler
	limiter *limiter
}

func (h handler) Handle(ctx context.Context, r slog.Record) error {
	if r.Level < slog.LevelInfo {
		r.Level = slog.LevelDebug // V(1) would print as DEBUG+3
	}
	if !h.limiter.allow(r.Level, r.Message) {
		return nil
	}
	return h.Handler.Handle(ctx, r)
}

func (h handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return handler{h.Handler.WithAttrs(attrs), h.limiter}
}

func (h handler) WithGroup(name string) slog.Handler {
	return handler{h.Handler.WithGroup(name), h.limiter}
}

// readable writes a duration as "1.5s" instead of in nanoseconds.
func readable(_ []string, a slog.Attr) slog.Attr {
	if a.Value.Kind() == slog.KindDuration {
		a.Value = slog.StringValue(a.Value.Duration().String())
	}
	return a
}

// notice logs a line of the log's own, whatever the level in force.
func notice(h slog.Handler, level slog.Level, message string, attrs ...slog.Attr) {
	r := slog.NewRecord(time.Now(), level, message, 0)
	r.AddAttrs(attrs...)
	_ = h.Handle(context.Background(), r) // there is nowhere to report a failure to log
}
