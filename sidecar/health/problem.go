package health

// Problem is something that holds now or held in the last few seconds.
type Problem struct {
	Reason Reason `json:"reason"`
	// Message says what happened and what to do about it.
	Message string `json:"message"`
}

// Reason names a kind of problem. A newer sidecar may report reasons not listed here.
type Reason string

// The reasons that make a sidecar unhealthy.
const (
	LoopStalled        Reason = "LoopStalled"
	LoopSaturated      Reason = "LoopSaturated"
	CPUThrottled       Reason = "CPUThrottled"
	RebuildStorm       Reason = "RebuildStorm"
	QueueFull          Reason = "QueueFull"
	ConfigRejected     Reason = "ConfigRejected"
	CaptureUnavailable Reason = "CaptureUnavailable"
	// AcceptFailing means that the sidecar is out of descriptors or kernel memory.
	AcceptFailing Reason = "AcceptFailing"
)

// The reasons that are worth knowing but are not ill health.
const (
	// ConnectionsRefused means that a limit is doing its job.
	ConnectionsRefused Reason = "ConnectionsRefused"
	// UnknownConfigField means that the file is newer than the sidecar, or has a typo.
	UnknownConfigField Reason = "UnknownConfigField"
	// CaptureDegraded means that capture works without some part of the kernel.
	CaptureDegraded Reason = "CaptureDegraded"
	// RestartRequired means that the file changes something that cannot change live.
	RestartRequired Reason = "RestartRequired"
	// RouteUnresolved means that the name of a route's target has no address.
	RouteUnresolved Reason = "RouteUnresolved"
)

// Unhealthy reports whether a problem with this reason makes a sidecar unhealthy.
func (r Reason) Unhealthy() bool {
	switch r {
	case ConnectionsRefused, UnknownConfigField, CaptureDegraded, RestartRequired, RouteUnresolved:
		return false
	default:
		return true
	}
}
