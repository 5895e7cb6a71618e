// Package traffic tests the real loopcar-sidecar program from outside, in
// network namespaces. It needs root.
//
// The differential tests play each scenario over plain TCP and through the
// sidecar, and demand the same outcome at both ends. The others hold the
// sidecar to what it adds: limits, telemetry and its behaviour on failure.
//
// LOOPCAR_SOAK=10m lengthens the soak, and LOOPCAR_SEED=N changes the random
// scripts and edits.
package traffic
