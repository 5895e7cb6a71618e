// Package budget divides the process's descriptors and the container's memory
// among connections, so that neither can run out whatever peers do.
package budget

import "math"

const (
	// processMemory is the program itself, with room for the admin endpoint and the collector.
	processMemory = 16 << 20
	// connectionMemory is the most that a connection with narrow windows can hold:
	// in each direction a full receive buffer, a full send buffer and one write
	// beyond that, and about 8 KiB for its two sockets and our own record of it.
	connectionMemory = 48 << 10
	// windowShare of the sockets' memory is kept for widening the windows of busy connections.
	windowShare = 4

	// spareDescriptors are for the admin endpoint (32), pipes (64), files and name lookups.
	spareDescriptors   = 128
	descriptorsPerLoop = 4
)

// Resources is what there is to divide.
type Resources struct {
	// Memory is the container's limit, or 0.
	Memory           int64
	Descriptors      int
	Loops, Listeners int
	// MaxBufferedBytes is what the configuration asks for.
	MaxBufferedBytes int64
}

// Plan is the division.
type Plan struct {
	// Connections is how many can be held at once.
	Connections int
	// BufferedBytes is for bytes held in the process, and WindowBytes for wide socket buffers.
	BufferedBytes, WindowBytes int64
}

// Divide makes the plan. Without a memory limit, WindowBytes is 0 and the kernel sizes the socket buffers.
func (r Resources) Divide() Plan {
	// With very few descriptors, it is pipes and admin clients that go short.
	spare := min(spareDescriptors, r.Descriptors/2) + descriptorsPerLoop*r.Loops + r.Listeners
	plan := Plan{Connections: min(max((r.Descriptors-spare)/2, 1), math.MaxInt32), BufferedBytes: r.MaxBufferedBytes}
	if r.Memory == 0 {
		return plan
	}
	plan.BufferedBytes = min(plan.BufferedBytes, r.Memory/8)
	// Buffers count twice, since the collector frees them late.
	sockets := max(r.Memory-processMemory-2*plan.BufferedBytes, r.Memory/8)
	plan.Connections = max(min(plan.Connections, int((sockets-sockets/windowShare)/connectionMemory)), 1)
	plan.WindowBytes = max(sockets-int64(plan.Connections)*connectionMemory, 1)
	return plan
}
