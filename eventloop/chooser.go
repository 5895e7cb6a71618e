package eventloop

import "sync/atomic"

// Chooser picks one of the workers, of which there is at least one. It is called
// from many goroutines at once, and must neither keep nor change the slice.
// If it panics or returns another loop, the worker with the fewest connections is taken.
type Chooser func(workers []*Loop) *Loop

// RoundRobin returns a chooser that takes the workers in turn.
func RoundRobin() Chooser {
	var calls atomic.Uint64
	return func(workers []*Loop) *Loop {
		turn, n := calls.Add(1)-1, uint64(len(workers))
		if n&(n-1) == 0 {
			return workers[turn&(n-1)]
		}
		return workers[turn%n]
	}
}

// LeastConnections returns a chooser that takes the worker with the fewest
// connections, and those that tie in turn.
func LeastConnections() Chooser {
	next := RoundRobin()
	return func(workers []*Loop) *Loop { return leastLoaded(next(workers), workers) }
}

// leastLoaded returns best unless one of the others has fewer connections.
func leastLoaded(best *Loop, others []*Loop) *Loop {
	for _, l := range others {
		if l.Connections() < best.Connections() {
			best = l
		}
	}
	return best
}
