package eventloop

import (
	"context"
	"fmt"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
)

// Group is a set of event loops, with their listeners and a pool for slow work.
// Its methods may be called from any goroutine.
type Group struct {
	options atomic.Pointer[Options]
	roster  atomic.Pointer[roster]

	connections atomic.Int64  // on all loops and between them
	buffered    atomic.Int64  // bytes of memory that hold unsent data
	pipes       atomic.Int32  // open pipes, in use or not
	panics      atomic.Uint64 // in the pool and the chooser

	// sparePipes has room for every pipe, so a send never blocks.
	sparePipes chan *pipe

	pool     *pool
	watchdog *watchdog

	// balancing lets one loop at a time choose which connections to give away.
	balancing sync.Mutex

	// stopping is set under mu, and never cleared.
	stopping atomic.Bool
	done     chan struct{}

	// mu is never held while waiting for a loop.
	mu        sync.Mutex
	live      []*Loop // the roster's loops, and retired ones that have yet to end
	lastID    int
	listeners []*Listener
	drained   []chan struct{} // closed when no connection is left
	ended     Counters        // of the loops that have ended
	err       error
}

// A roster is the loops that take new work. It is replaced, never changed.
type roster struct{ bosses, workers []*Loop }

func (r *roster) acceptors() []*Loop {
	if len(r.bosses) > 0 {
		return r.bosses
	}
	return r.workers[:min(len(r.workers), maxAcceptors)]
}

// NewGroup opens the selectors of a group's loops. A loop's goroutine starts with its first task.
func NewGroup(options Options) (*Group, error) {
	resolved, err := options.resolve()
	if err != nil {
		return nil, err
	}
	g := &Group{done: make(chan struct{}), sparePipes: make(chan *pipe, maxPipes)}
	g.pool, g.watchdog = newPool(g), newWatchdog(g)
	g.roster.Store(&roster{})
	if _, err := g.staff(resolved); err != nil {
		return nil, err
	}
	return g, nil
}

// Workers returns the worker loops as they are now.
func (g *Group) Workers() []*Loop { return slices.Clone(g.roster.Load().workers) }

// Next returns the worker that the chooser picks from those that are not stalled,
// or from all of them if none is left.
func (g *Group) Next() *Loop {
	workers := g.responsiveWorkers()
	if len(workers) == 0 {
		workers = g.roster.Load().workers
	}
	if l := g.choose(workers); slices.Contains(workers, l) {
		return l
	}
	return leastLoaded(workers[0], workers)
}

// choose keeps a chooser's panic from losing the connection that is being placed.
func (g *Group) choose(workers []*Loop) *Loop {
	defer g.contain("chooser")
	return g.options.Load().Chooser(workers)
}

// contain is deferred around a callback that belongs to no one loop.
func (g *Group) contain(what string) {
	if value := recover(); value != nil {
		g.panics.Add(1)
		g.options.Load().Logger.Error("recovered from a panic", "in", what, "error", panicError(value), "stack", string(debug.Stack()))
	}
}

// responsiveWorkers allocates only while a worker is stalled.
func (g *Group) responsiveWorkers() []*Loop {
	workers := g.roster.Load().workers
	if slices.ContainsFunc(workers, (*Loop).stalled) {
		return slices.DeleteFunc(slices.Clone(workers), (*Loop).stalled)
	}
	return workers
}

// Visit calls visit for each open connection, on that connection's loop, and
// waits for the last call. Calls on different loops overlap, and may still come
// after ctx has ended the wait. A connection that moves meanwhile can be missed or seen twice.
func (g *Group) Visit(ctx context.Context, visit func(*Conn)) error {
	if g.onLoop() {
		return ErrOnLoop
	}
	return onEach(ctx, g.liveLoops(), func(l *Loop) {
		for c := range keysOf[*Conn](l) {
			c.guarded(visit)
		}
	})
}

// onEach runs fn as control work on those loops that have started, and waits.
func onEach(ctx context.Context, loops []*Loop, fn func(*Loop)) error {
	finished := make(chan struct{}, len(loops))
	job := control(func(l *Loop) {
		defer func() { finished <- struct{}{} }()
		fn(l)
	})
	for _, l := range loops {
		if !l.started.Load() || !l.force(job) {
			finished <- struct{}{}
		}
	}
	for range loops {
		if err := await(ctx, finished); err != nil {
			return err
		}
	}
	return nil
}

func await(ctx context.Context, signal <-chan struct{}) error {
	select {
	case <-signal:
		return nil
	case <-ctx.Done():
	}
	select {
	case <-signal: // both had happened
		return nil
	default:
		return fmt.Errorf("eventloop: gave up waiting: %w", context.Cause(ctx))
	}
}

func (g *Group) liveLoops() []*Loop {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Clone(g.live)
}

// onLoop reports whether the caller is one of the group's loops.
func (g *Group) onLoop() bool {
	id := goroutineID()
	return slices.ContainsFunc(g.liveLoops(), func(l *Loop) bool { return l.goroutine.Load() == id })
}
