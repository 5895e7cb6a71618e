package main

import (
	"errors"
	"fmt"
)

// result is a workload's figures.
type result struct {
	workload
	// figures holds a value for each round, by subject and metric.
	figures  map[string]map[metric][]float64
	failures map[string]error
}

func newResult(w workload) *result {
	return &result{w, map[string]map[metric][]float64{}, map[string]error{}}
}

// record adds a round. A failure voids the subject's earlier rounds.
func (r *result) record(s subject, figures sample, err error) {
	if err != nil {
		r.failures[s.name] = err
	}
	if err != nil || r.figures[s.name] == nil {
		r.figures[s.name] = map[metric][]float64{}
	}
	for m, value := range figures {
		r.figures[s.name][m] = append(r.figures[s.name][m], value)
	}
}

func (r *result) series(s subject, m metric) []float64 {
	if total, isAdded := map[metric]metric{addedP50: p50, addedP99: p99}[m]; isAdded && s.role != floor {
		return differences(r.series(s, total), r.series(direct, total))
	}
	return r.figures[s.name][m]
}

func (r *result) spread(s subject, m metric) spread { return spreadOf(r.series(s, m)) }

// bestPeer returns the peer with the best median, which is the zero subject if none has one.
func (r *result) bestPeer(m metric) (best subject) {
	for _, s := range r.subjects {
		figure := r.spread(s, m)
		if s.role == peer && figure.known() && (best.name == "" || (figure.median > r.spread(best, m).median) == m.higherWins) {
			best = s
		}
	}
	return best
}

// ratio is unknown unless most rounds have one: the few that do would be the peer's worst.
func (r *result) ratio(s subject, m metric) spread {
	figures := r.series(s, m)
	quotients := ratios(figures, r.series(r.bestPeer(m), m))
	if 2*len(quotients) <= len(figures) {
		return spreadOf(nil)
	}
	return spreadOf(quotients)
}

func (r *result) verdict(s subject, row row) string {
	switch {
	case row.limit == 0:
		return ""
	case r.failures[s.name] != nil:
		return "**failed**"
	case row.absolute:
		return verdict(r.spread(s, row.metric), row.limit, row.higherWins)
	default:
		return verdict(r.ratio(s, row.metric), row.limit, row.higherWins)
	}
}

// ourFailure is nil unless one of our subjects broke. A peer that breaks is only reported.
func (r *result) ourFailure() error {
	var all []error
	for _, s := range r.subjects {
		if err := r.failures[s.name]; err != nil && s.role == ours {
			all = append(all, fmt.Errorf("%s in %s: %w", s.name, r.name, err))
		}
	}
	return errors.Join(all...)
}
