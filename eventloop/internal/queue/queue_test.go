package queue

import (
	"errors"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
)

func TestQueueAgreesWithASlice(t *testing.T) {
	for seed := range uint64(50) {
		random := rand.New(rand.NewPCG(seed, 0))
		q, limit, pushShare := New[int](), 16, 50
		var model []int
		closeAt := random.IntN(10_000)
		for step := range 5000 {
			if step%250 == 0 {
				limit, pushShare = random.IntN(3*segmentSize), random.IntN(100)
			}
			if step == closeAt {
				q.Close()
			}
			if random.IntN(100) < pushShare {
				var want error
				switch {
				case step >= closeAt:
					want = ErrClosed
				case len(model) >= limit:
					want = ErrFull
				default:
					model = append(model, step)
				}
				if err := q.Push(step, limit); !errors.Is(err, want) {
					t.Fatalf("seed %d, step %d: Push gave %v, want %v", seed, step, err, want)
				}
			} else if got, ok := q.Pop(); ok != (len(model) > 0) || ok && got != model[0] {
				t.Fatalf("seed %d, step %d: Pop gave %d, %v from %v", seed, step, got, ok, model)
			} else if ok {
				model = model[1:]
			}
			if q.Len() != len(model) || q.Ready() != (len(model) > 0) {
				t.Fatalf("seed %d, step %d: Len %d, Ready %v with %d values", seed, step, q.Len(), q.Ready(), len(model))
			}
		}
	}
}

func TestRacingProducersFillTheBoundExactly(t *testing.T) {
	for limit := 1; limit < 3*segmentSize; limit += 7 {
		q := New[int]()
		var accepted atomic.Int64
		var producers sync.WaitGroup
		for range 4 {
			producers.Go(func() {
				for q.Push(0, limit) == nil {
					accepted.Add(1)
				}
			})
		}
		producers.Wait()
		if accepted.Load() != int64(limit) {
			t.Fatalf("a bound of %d took %d", limit, accepted.Load())
		}
	}
}

func TestEveryAcceptedValueComesOutOnceAndInItsProducersOrder(t *testing.T) {
	const producers, closeAfter = 4, 50_000
	type value struct{ producer, n int }
	q := New[value]()
	var accepted, popped [producers]int
	var all sync.WaitGroup
	for p := range producers {
		all.Go(func() {
			for {
				switch err := q.Push(value{p, accepted[p]}, 200); {
				case err == nil:
					accepted[p]++
				case errors.Is(err, ErrClosed):
					return
				default:
					runtime.Gosched()
				}
			}
		})
	}
	defer q.Close()
	for total := 0; total < closeAfter || q.Len() > 0; {
		v, ok := q.Pop()
		if !ok {
			runtime.Gosched()
			continue
		}
		if v.n != popped[v.producer] {
			t.Fatalf("got %+v, want number %d", v, popped[v.producer])
		}
		popped[v.producer]++
		if total++; total == closeAfter {
			q.Close()
		}
	}
	all.Wait()
	if popped != accepted {
		t.Errorf("popped %v of %v", popped, accepted)
	}
}
