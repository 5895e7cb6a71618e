package main

import (
	"context"
	"log"
	"math/rand/v2"
	"os"
	"slices"
	"time"

	"github.com/loopcar/loopcar/bench/internal/load"
)

// lab runs workloads.
type lab struct {
	options
	cpus []string
	dir  string
	port uint16
	pods byte
	// running holds instances by subject. A warmed one outlives its workload.
	running map[string]*instance
}

func newLab(opts options, cpus []string) (*lab, error) {
	dir, err := os.MkdirTemp("", "loopcar-bench-")
	// Ports start above the sidecar's own and stay below the ephemeral range.
	return &lab{options: opts, cpus: cpus, dir: dir, port: 16000, running: map[string]*instance{}}, err
}

func (l *lab) close() {
	for name := range l.running {
		l.retire(name)
	}
	os.RemoveAll(l.dir)
}

func (l *lab) retire(name string) {
	if in := l.running[name]; in != nil {
		in.stop()
		delete(l.running, name)
	}
}

// compare gives each subject one turn a round, in a new order each time, so
// that the machine's drift falls on all alike. One that fails drops out.
func (l *lab) compare(ctx context.Context, w workload) *result {
	log.Printf("Measuring %s: %s", w.name, names(w.subjects))
	r := newResult(w)
	rounds := l.rounds
	if w.kind == memory {
		rounds = 1
	}
	order, random := slices.Clone(w.subjects), rand.New(rand.NewPCG(l.seed, uint64(l.port)))
	for range rounds {
		random.Shuffle(len(order), func(i, j int) { order[i], order[j] = order[j], order[i] })
		for _, s := range order {
			if r.failures[s.name] == nil && ctx.Err() == nil {
				sample, err := l.turn(w, s)
				r.record(s, sample, err)
			}
		}
	}
	for _, s := range w.subjects {
		if !s.needsWarm || r.failures[s.name] != nil {
			l.retire(s.name)
		}
	}
	return r
}

func (l *lab) turn(w workload, s subject) (sample, error) {
	in, err := l.instanceFor(w, s)
	if err != nil {
		return nil, err
	}
	var figures sample
	switch w.kind {
	case traffic:
		figures, err = measureTraffic(in, w.pattern, l.slice*time.Duration(max(w.stretch, 1)))
	case memory:
		defer in.stop()
		figures, err = measureMemory(in, 10*l.slice)
	case startUp:
		defer in.stop()
		figures = measureStart(in, s)
	}
	if err != nil {
		err = in.explain(err)
	}
	return figures, err
}

func (l *lab) instanceFor(w workload, s subject) (*instance, error) {
	if w.kind != traffic {
		return l.start(s)
	}
	if in := l.running[s.name]; in != nil {
		return in, nil
	}
	in, err := l.start(s)
	if err != nil {
		return nil, err
	}
	l.running[s.name] = in
	if s.isSidecar {
		log.Printf("  %s is process %d, with its admin endpoint at %v in its namespace", s.name, in.pid, in.admin)
	}
	if s.needsWarm {
		// Twice over, since code that meets a new case is compiled again.
		patterns := slices.Repeat([]load.Pattern{churn, bulk, pingPong, saturated}, 2)
		for _, pattern := range patterns {
			if _, err := measureTraffic(in, pattern, l.warmUp/time.Duration(len(patterns))); err != nil {
				return nil, in.explain(err)
			}
		}
	}
	return in, nil
}
