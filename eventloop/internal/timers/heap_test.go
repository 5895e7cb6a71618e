package timers

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestHeapAgreesWithAStablySortedSlice(t *testing.T) {
	for seed := range uint64(50) {
		random := rand.New(rand.NewPCG(seed, 0))
		var heap Heap[int]
		var model []*Entry[int]
		entries := make([]Entry[int], 1+random.IntN(100))
		for step := range 1000 {
			e := &entries[random.IntN(len(entries))]
			if random.IntN(5) == 0 && len(model) > 0 {
				e = model[0]
			}
			// Removing an entry that is on no heap must do nothing.
			heap.Remove(e)
			model = slices.DeleteFunc(model, func(other *Entry[int]) bool { return other == e })
			if random.IntN(3) > 0 {
				e.Deadline = random.Int64N(10) // few, so that many tie
				heap.Add(e)
				model = append(model, e)
				slices.SortStableFunc(model, func(a, b *Entry[int]) int { return cmp.Compare(a.Deadline, b.Deadline) })
			}
			var first *Entry[int]
			if len(model) > 0 {
				first = model[0]
			}
			if heap.Len() != len(model) || heap.First() != first {
				t.Fatalf("seed %d, step %d: first of %d is %+v, want %+v of %d", seed, step, heap.Len(), heap.First(), first, len(model))
			}
		}
	}
}

func TestHeapHoldsNoMemoryBeforeItsFirstEntry(t *testing.T) {
	var heap Heap[int]
	heap.Remove(new(Entry[int]))
	if heap.First() != nil || cap(heap.entries) != 0 {
		t.Errorf("an unused heap is %+v", heap)
	}
}
