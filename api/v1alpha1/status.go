package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// LoopPolicyStatus sums up the sidecars of the selected pods.
type LoopPolicyStatus struct {
	// The generation of the spec that this status describes; -1 until the operator has seen the policy.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// When the operator last wrote this status. While the policy has pods that is at least every
	// 5 minutes, so an older time means that the operator is down.
	// +optional
	LastUpdateTime metav1.Time `json:"lastUpdateTime,omitzero"`
	// Applied: every selected pod runs the policy. Healthy: every sidecar reports good health. Ready: both hold.
	// +optional
	// +listType=map
	// +listMapKey=type
	// +kubebuilder:validation:MaxItems=8
	Conditions []metav1.Condition `json:"conditions,omitempty"`
	// Counts the pods.
	// +optional
	Pods PodCounts `json:"pods"`
	// Sums up the event loops of the sidecars that answer.
	// +optional
	Loops LoopStatus `json:"loops"`
	// Sums up the connections of the sidecars that answer.
	// +optional
	Connections ConnectionStatus `json:"connections"`
	// What is wrong now, worst first. Where there are more than 10, each reason is listed before any is repeated.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=10
	Problems []Problem `json:"problems,omitempty"`
}

// PodCounts counts a policy's pods.
type PodCounts struct {
	// Pods that match the selector and ask for the sidecar, less those that cannot have it, are terminating or have finished.
	// +optional
	Selected int32 `json:"selected"`
	// Selected pods that have the sidecar.
	// +optional
	Injected int32 `json:"injected"`
	// Injected pods that report the current settings and need no restart.
	// +optional
	Updated int32 `json:"updated"`
	// Injected pods that report good health.
	// +optional
	Healthy int32 `json:"healthy"`
	// Injected pods whose sidecar image is not the one that the operator now injects. They keep working.
	// +optional
	Outdated int32 `json:"outdated"`
}

// LoopStatus sums up event loops.
type LoopStatus struct {
	// Boss and worker loops.
	// +optional
	Total int32 `json:"total"`
	// Loops that have made no progress for stallThreshold.
	// +optional
	Stalled int32 `json:"stalled"`
	// The mean share of the last few seconds for which the workers were busy.
	// +optional
	UtilizationPercent int32 `json:"utilizationPercent"`
	// How long ready work waited, at the 99th percentile, on the loop where it waited longest.
	// +optional
	LagP99 Duration `json:"lagP99,omitempty"`
	// Tasks in the loops' queues.
	// +optional
	PendingTasks int64 `json:"pendingTasks"`
	// Tasks that met a full queue. It includes pods that have gone.
	// +optional
	RejectedTasks int64 `json:"rejectedTasks"`
	// Times that a loop replaced its selector. It includes pods that have gone.
	// +optional
	SelectorRebuilds int64 `json:"selectorRebuilds"`
}

// ConnectionStatus sums up connections.
type ConnectionStatus struct {
	// Open connections.
	// +optional
	Active int64 `json:"active"`
	// Connections that wait behind a limit.
	// +optional
	Pending int64 `json:"pending"`
	// Connections that were refused. It includes pods that have gone.
	// +optional
	Rejected int64 `json:"rejected"`
}

// Problem is something that is wrong with one pod.
type Problem struct {
	// The pod's name.
	// +required
	// +kubebuilder:validation:MaxLength=253
	Pod string `json:"pod"`
	// The kind of problem, as the troubleshooting guide lists it.
	// +required
	// +kubebuilder:validation:MaxLength=64
	Reason string `json:"reason"`
	// What happened, and what to do.
	// +required
	// +kubebuilder:validation:MaxLength=512
	Message string `json:"message"`
}

// The condition types.
const (
	ConditionApplied = "Applied"
	ConditionHealthy = "Healthy"
	ConditionReady   = "Ready"
)

// The reasons of the problems that the operator finds. Sidecars report others,
// which package sidecar/health lists. A condition that does not hold takes the
// reason of its worst problem.
const (
	ReasonSidecarCrashLooping  = "SidecarCrashLooping"
	ReasonSidecarNotStarting   = "SidecarNotStarting"
	ReasonSidecarUnreachable   = "SidecarUnreachable"
	ReasonInvalidReport        = "InvalidReport"
	ReasonNotInjected          = "NotInjected"
	ReasonRestartRequired      = "RestartRequired"
	ReasonTransparentForbidden = "TransparentForbidden"
	ReasonUpdateDelayed        = "UpdateDelayed"
)

// The reasons that only conditions have.
const (
	ReasonSucceeded     = "Succeeded"
	ReasonNoPods        = "NoPods"
	ReasonPodsStarting  = "PodsStarting"
	ReasonUpdating      = "Updating"
	ReasonInvalidPolicy = "InvalidPolicy"
)
