// Package monitoring tests the chart's PodMonitors, alert rules and dashboard
// against the real programs and a real Prometheus.
package monitoring
