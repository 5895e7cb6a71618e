package v1alpha1

import "k8s.io/apimachinery/pkg/api/resource"

// Settings are the fields that policies merge. A nil pointer, a nil list and an
// empty string are unset; an empty list is set, and hides other policies' lists.
//
// When server-side apply takes the last member out of an object it leaves null, and it drops a
// keyed list that it has emptied. So every group is nullable, and every other field is atomic.
type Settings struct {
	// Sizes the event loop group.
	// +optional
	// +nullable
	Threads Threads `json:"threads,omitzero"`
	// Tunes each event loop.
	// +optional
	// +nullable
	Loop Loop `json:"loop,omitzero"`
	// Bounds everything that can wait.
	// +optional
	// +nullable
	Queues Queues `json:"queues,omitzero"`
	// Limits and times the relayed connections.
	// +optional
	// +nullable
	Connections Connections `json:"connections,omitzero"`
	// Says which connections reach the sidecar.
	// +optional
	// +nullable
	Traffic Traffic `json:"traffic,omitzero"`
	// Configures the sidecar's container.
	// +optional
	// +nullable
	Sidecar Sidecar `json:"sidecar,omitzero"`
}

// Duration is a length of time, written as 500ms, 5s or 1h30m.
//
// +kubebuilder:validation:MaxLength=32
type Duration string

// Threads sizes the event loop group.
type Threads struct {
	// The number of acceptor loops. With 0 the workers accept for themselves. Default: 0.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=8
	Boss *int32 `json:"boss,omitempty"`
	// The number of relaying loops. Default: the container's CPU limit, rounded up, or 1 without one.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=64
	Workers *int32 `json:"workers,omitempty"`
	// Which worker gets a new connection. Default: LeastConnections.
	// +optional
	Chooser Chooser `json:"chooser,omitempty"`
}

// Chooser says which worker gets a new connection.
//
// +kubebuilder:validation:Enum=LeastConnections;RoundRobin
type Chooser string

// The choosers.
const (
	ChooserLeastConnections Chooser = "LeastConnections"
	ChooserRoundRobin       Chooser = "RoundRobin"
)

// Loop tunes each event loop.
type Loop struct {
	// The number of empty wake-ups in a row after which the selector is rebuilt. 0 is never. Default: 512.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=1000000
	RebuildThreshold *int32 `json:"rebuildThreshold,omitempty"`
	// The percentage of a busy loop's time that goes to I/O rather than to tasks. Default: 50.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=100
	IORatio *int32 `json:"ioRatio,omitempty"`
	// How long a loop may make no progress before it counts as stalled. Default: 1s.
	// +optional
	// +kubebuilder:validation:XValidation:rule="duration(self) >= duration('10ms') && duration(self) <= duration('1h')",message="must be a duration from 10ms to 1h"
	StallThreshold Duration `json:"stallThreshold,omitempty"`
}

// Queues bounds everything that can wait.
type Queues struct {
	// The length of each loop's task queue. Default: 4096.
	// +optional
	// +kubebuilder:validation:Minimum=16
	// +kubebuilder:validation:Maximum=1048576
	MaxPendingTasks *int32 `json:"maxPendingTasks,omitempty"`
	// What a full task queue does: Backoff pauses accepting, and Reject resets the new connection. Default: Backoff.
	// +optional
	Rejection Rejection `json:"rejection,omitempty"`
	// The kernel's backlog for each listener, which net.core.somaxconn caps. Default: 4096.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=65535
	AcceptBacklog *int32 `json:"acceptBacklog,omitempty"`
	// How many connections may wait, in order, behind each limit. The rest are reset. Those that wait
	// need memory and descriptors too: this lowers the default of connections.max, by at most half, and
	// the line of a port or a client may not take the last eighth of the room. Default: 0.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=1000000
	MaxPendingConnections *int32 `json:"maxPendingConnections,omitempty"`
	// How long a connection may wait behind a limit before it is reset. Default: 5s.
	// +optional
	// +kubebuilder:validation:XValidation:rule="duration(self) >= duration('1ms') && duration(self) <= duration('1h')",message="must be a duration from 1ms to 1h"
	PendingTimeout Duration `json:"pendingTimeout,omitempty"`
	// The water marks of one connection's unsent bytes. They merge as one field, and a mark given
	// alone moves the other where it must.
	// +optional
	WriteBuffer *WriteBuffer `json:"writeBuffer,omitempty"`
	// The most that the sidecar holds for all slow readers together. Default: 16Mi.
	// +optional
	// +kubebuilder:validation:XValidation:rule="string(self).matches('^[0-9.]{1,18}([KMG]i|[mkMG])?$') && !quantity(string(self)).isLessThan(quantity('64Ki')) && !quantity(string(self)).isGreaterThan(quantity('64Gi'))",message="must be a size from 64Ki to 64Gi"
	MaxBufferedBytes *resource.Quantity `json:"maxBufferedBytes,omitempty"`
}

// Rejection says what becomes of a new connection whose loop has a full task queue.
//
// +kubebuilder:validation:Enum=Backoff;Reject
type Rejection string

// The rejection policies.
const (
	RejectionBackoff Rejection = "Backoff"
	RejectionReject  Rejection = "Reject"
)

// WriteBuffer holds the water marks of one connection's unsent bytes.
//
// +structType=atomic
// +kubebuilder:validation:XValidation:rule="!has(self.low) || !has(self.high) || !(string(self.low) + string(self.high)).matches('^[0-9.kKMGim]{1,40}$') || !quantity(string(self.low)).isGreaterThan(quantity(string(self.high)))",message="must not be above high",fieldPath=".low"
type WriteBuffer struct {
	// Reading from the other side resumes below this. Default: 32Ki.
	// +optional
	// +kubebuilder:validation:XValidation:rule="string(self).matches('^[0-9.]{1,18}([KMG]i|[mkMG])?$') && !quantity(string(self)).isLessThan(quantity('1Ki')) && !quantity(string(self)).isGreaterThan(quantity('64Mi'))",message="must be a size from 1Ki to 64Mi"
	Low *resource.Quantity `json:"low,omitempty"`
	// Reading from the other side pauses above this. Default: 64Ki.
	// +optional
	// +kubebuilder:validation:XValidation:rule="string(self).matches('^[0-9.]{1,18}([KMG]i|[mkMG])?$') && !quantity(string(self)).isLessThan(quantity('1Ki')) && !quantity(string(self)).isGreaterThan(quantity('64Mi'))",message="must be a size from 1Ki to 64Mi"
	High *resource.Quantity `json:"high,omitempty"`
}

// Connections limits and times the relayed connections.
type Connections struct {
	// The most connections towards the app. Default: what the descriptor and memory limits allow.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=1000000
	Max *int32 `json:"max,omitempty"`
	// The most connections from one source address. Default: no limit.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=1000000
	MaxPerClient *int32 `json:"maxPerClient,omitempty"`
	// Limits for single ports of the app, one entry a port.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:XValidation:rule="self.all(a, self.exists_one(b, a.port == b.port))",message="two entries have the same port"
	Ports []PortLimit `json:"ports,omitzero"`
	// How long the sidecar waits for a target to accept. Default: 10s.
	// +optional
	// +kubebuilder:validation:XValidation:rule="duration(self) >= duration('1ms') && duration(self) <= duration('1h')",message="must be a duration from 1ms to 1h"
	ConnectTimeout Duration `json:"connectTimeout,omitempty"`
	// Closes a connection that has been silent both ways for this long. 0s is never. Default: 0s.
	// +optional
	// +kubebuilder:validation:XValidation:rule="duration(self) >= duration('0s') && duration(self) <= duration('8760h')",message="must be a duration from 0s to 8760h"
	IdleTimeout Duration `json:"idleTimeout,omitempty"`
	// Closes a connection that has been silent for this long after one side has finished. 0s is never. Default: 5m.
	// +optional
	// +kubebuilder:validation:XValidation:rule="duration(self) >= duration('0s') && duration(self) <= duration('8760h')",message="must be a duration from 0s to 8760h"
	HalfCloseTimeout Duration `json:"halfCloseTimeout,omitempty"`
	// How long a stopping sidecar waits for its connections to end. Default: 5s.
	// +optional
	// +kubebuilder:validation:XValidation:rule="duration(self) >= duration('0s') && duration(self) <= duration('1h')",message="must be a duration from 0s to 1h"
	DrainTimeout Duration `json:"drainTimeout,omitempty"`
}

// PortLimit limits the connections to one port of the app.
type PortLimit struct {
	// The app's port. It cannot be 15400, 15401 or 15490.
	// +required
	// +kubebuilder:validation:XValidation:rule="!(self in [15400, 15401, 15490])",message="must not be one of the sidecar's own ports: 15400, 15401 and 15490"
	Port Port `json:"port"`
	// The most connections to this port. Default: no limit.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=1000000
	Max *int32 `json:"max,omitempty"`
	// The most connections to this port from one source address. Default: no limit.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=1000000
	MaxPerClient *int32 `json:"maxPerClient,omitempty"`
	// The most new connections to this port in a second. Default: no limit.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=1000000
	MaxNewPerSecond *int32 `json:"maxNewPerSecond,omitempty"`
	// Clients that this port's limits neither stop nor count.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=16
	ExemptCIDRs []CIDR `json:"exemptCIDRs,omitempty"`
}
