package main

import (
	"math"
	"slices"
)

// quantile interpolates between the nearest ranks. It is NaN for no values.
func quantile(values []float64, q float64) float64 {
	if len(values) == 0 {
		return math.NaN()
	}
	sorted := slices.Sorted(slices.Values(values))
	rank := q * float64(len(sorted)-1)
	below, above := sorted[int(rank)], sorted[int(math.Ceil(rank))]
	return below + (above-below)*(rank-math.Floor(rank))
}

// spread is a median with its quartiles.
type spread struct{ low, median, high float64 }

func spreadOf(values []float64) spread {
	return spread{quantile(values, 0.25), quantile(values, 0.5), quantile(values, 0.75)}
}

func (s spread) known() bool { return !math.IsNaN(s.median) }

// ratios divides figures of the same round. A round whose divisor is not positive has no ratio.
func ratios(figures, divisors []float64) (quotients []float64) {
	for i := range min(len(figures), len(divisors)) {
		if divisors[i] > 0 {
			quotients = append(quotients, figures[i]/divisors[i])
		}
	}
	return quotients
}

func differences(figures, floors []float64) (added []float64) {
	for i := range min(len(figures), len(floors)) {
		added = append(added, figures[i]-floors[i])
	}
	return added
}

// verdict goes by the median alone, unrounded, and says when the quartiles lie on both sides of the limit.
func verdict(s spread, limit float64, higherWins bool) string {
	if !s.known() {
		return "not measured"
	}
	meets := func(value float64) bool { return value == limit || (value > limit) == higherWins }
	word := "**missed**"
	if meets(s.median) {
		word = "met"
	}
	if meets(s.low) != meets(s.high) {
		word += ", within noise"
	}
	return word
}
