// Package timers orders deadlines for one goroutine.
package timers

import "container/heap"

// Entry is one deadline. Its owner embeds it, so that scheduling allocates nothing.
type Entry[T any] struct {
	Value T
	// Deadline must not change while the entry is on a heap.
	Deadline int64
	id       uint64
	position int // index plus one, so that the zero Entry is on no heap
}

// Heap yields entries by deadline, and equal deadlines in the order they were
// added. The zero Heap is empty and holds no memory.
type Heap[T any] struct {
	entries entries[T]
	lastID  uint64
}

// Add puts e, which must be on no heap, on this one.
func (h *Heap[T]) Add(e *Entry[T]) {
	h.lastID++
	e.id = h.lastID
	heap.Push(&h.entries, e)
}

// Remove takes e off the heap, if it is there.
func (h *Heap[T]) Remove(e *Entry[T]) {
	if e.position != 0 {
		heap.Remove(&h.entries, e.position-1)
	}
}

// First returns the earliest entry, or nil.
func (h *Heap[T]) First() *Entry[T] {
	if len(h.entries) == 0 {
		return nil
	}
	return h.entries[0]
}

// Len returns the number of entries.
func (h *Heap[T]) Len() int { return len(h.entries) }

// entries implements heap.Interface.
type entries[T any] []*Entry[T]

func (s *entries[T]) Len() int { return len(*s) }

func (s *entries[T]) Less(i, j int) bool {
	a, b := (*s)[i], (*s)[j]
	return a.Deadline < b.Deadline || a.Deadline == b.Deadline && a.id < b.id
}

func (s *entries[T]) Swap(i, j int) {
	all := *s
	all[i], all[j] = all[j], all[i]
	all[i].position, all[j].position = i+1, j+1
}

func (s *entries[T]) Push(x any) {
	e, _ := x.(*Entry[T])
	*s = append(*s, e)
	e.position = len(*s)
}

func (s *entries[T]) Pop() any {
	last := len(*s) - 1
	e := (*s)[last]
	(*s)[last], *s = nil, (*s)[:last]
	e.position = 0
	return e
}
