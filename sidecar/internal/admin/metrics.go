package admin

import (
	"bufio"
	"io"
	"maps"
	"slices"
	"strconv"

	"github.com/loopcar/loopcar/sidecar/config"
	"github.com/loopcar/loopcar/sidecar/health"
)

// Every reason is exported from zero, or rate() would miss the first of its kind.
var (
	closeReasons = []health.CloseReason{
		health.ClosedFinished, health.ClosedClientReset, health.ClosedServerReset, health.ClosedPeerTimeout,
		health.ClosedConnectFailed, health.ClosedIdle, health.ClosedHalfClose, health.ClosedShutdown, health.ClosedError,
	}
	refusalReasons = []health.RefusalReason{
		health.RefusedPodLimit, health.RefusedPortLimit, health.RefusedClientLimit, health.RefusedRateLimit,
		health.RefusedPendingTimeout, health.RefusedCapacity, health.RefusedQueueFull, health.RefusedLoop, health.RefusedProxyHeader,
	}
	connectErrors = []health.ConnectError{
		health.ConnectRefused, health.ConnectTimeout, health.ConnectUnreachable, health.ConnectUnresolved, health.ConnectOther,
	}
)

// writeMetrics takes no label from a peer but the port, and the source bounds the ports.
func writeMetrics(w io.Writer, r health.Report, ports []health.Port, cfg config.Config) {
	e := &exposition{out: bufio.NewWriter(w)}
	e.sidecar(r)
	e.limits(r, cfg)
	e.loops(r)
	e.ports(ports)
	_ = e.out.Flush()
}

func (e *exposition) sidecar(r health.Report) {
	e.family("sidecar_info", gauge, "The sidecar's version and the revision of the configuration in force.")
	e.sample(label("version", r.Version).and("revision", r.Revision), 1)
	e.single("start_time_seconds", gauge, float64(r.StartedAt.Unix()), "When the sidecar started, in Unix time.")
	e.single("healthy", gauge, oneIf(r.Healthy), "Whether the sidecar is healthy.")
	e.single("capturing", gauge, oneIf(r.Capturing), "Whether traffic is being diverted to the sidecar.")
	e.single("draining", gauge, oneIf(r.Draining), "Whether the sidecar has been told to stop.")
	e.single("buffered_bytes", gauge, float64(r.BufferedBytes), "Bytes held for slow readers.")
	e.single("cpu_throttled_seconds_total", counter, r.CPUThrottledSeconds, "Time for which the container was held at its CPU limit.")

	e.family("problem", gauge, "A problem that the sidecar has now.")
	for i, p := range r.Problems {
		if !slices.ContainsFunc(r.Problems[:i], func(q health.Problem) bool { return q.Reason == p.Reason }) {
			e.sample(label("reason", string(p.Reason)), 1)
		}
	}
}

func (e *exposition) limits(r health.Report, cfg config.Config) {
	e.single("buffered_limit_bytes", gauge, float64(cfg.Queues.MaxBufferedBytes), "The limit on bytes held for slow readers.")
	e.single("connections_limit", gauge, float64(r.Connections.Limit), "The pod-wide limit on connections towards the app.")
	e.family("port_connections_limit", gauge, "The limit on connections to one port of the app.")
	for _, p := range cfg.Connections.Ports {
		if p.Max > 0 {
			e.sample(portLabels(health.Inbound, p.Port), float64(p.Max))
		}
	}
}

func (e *exposition) loops(r health.Report) {
	e.single("rejected_tasks_total", counter, float64(r.Totals.RejectedTasks), "Tasks that met a full queue.")
	e.single("panics_total", counter, float64(r.Totals.Panics), "Panics that a loop recovered from.")
	e.single("empty_wakeups_total", counter, float64(r.Totals.EmptyWakeups), "Wake-ups of a loop that found nothing to do.")
	e.single("selector_rebuilds_total", counter, float64(r.Totals.SelectorRebuilds), "Rebuilds of a loop's selector.")

	each := func(name string, t metricType, help string, write func(labels, health.Loop)) {
		e.family(name, t, help)
		for _, loop := range r.Loops {
			write(label("role", string(loop.Role)).and("loop", strconv.Itoa(loop.Index)), loop)
		}
	}
	each("loop_connections", gauge, "Connections that the loop relays.",
		func(l labels, loop health.Loop) { e.sample(l, float64(loop.Connections)) })
	each("loop_stalled", gauge, "Whether the loop is stuck.",
		func(l labels, loop health.Loop) { e.sample(l, oneIf(loop.Stalled)) })
	each("loop_pending_tasks", gauge, "Tasks in the loop's queue.",
		func(l labels, loop health.Loop) { e.sample(l, float64(loop.PendingTasks)) })
	each("loop_busy_seconds_total", counter, "Time that the loop spent working.",
		func(l labels, loop health.Loop) { e.sample(l, loop.BusySeconds) })
	each("loop_lag_seconds", histogram, "How long ready work waited for the loop.",
		func(l labels, loop health.Loop) { e.histogram(l, loop.Lag) })
}

func (e *exposition) ports(ports []health.Port) {
	each := func(name string, t metricType, help string, write func(labels, health.Port)) {
		e.family(name, t, help)
		for _, p := range ports {
			write(portLabels(p.Direction, p.Port), p)
		}
	}
	each("connections_opened_total", counter, "Connections that were admitted.",
		func(l labels, p health.Port) { e.sample(l, float64(p.Opened)) })
	each("connections_open", gauge, "Connections that are open.",
		func(l labels, p health.Port) { e.sample(l, float64(p.Open)) })
	each("connections_pending", gauge, "Connections that wait behind a limit.",
		func(l labels, p health.Port) { e.sample(l, float64(p.Pending)) })
	each("connections_closed_total", counter, "Admitted connections that have ended.",
		func(l labels, p health.Port) { byReason(e, l, closeReasons, p.Closed) })
	each("connections_refused_total", counter, "Connections that were reset without being admitted.",
		func(l labels, p health.Port) { byReason(e, l, refusalReasons, p.Refused) })
	each("connect_errors_total", counter, "Failures to reach the server.",
		func(l labels, p health.Port) { byReason(e, l, connectErrors, p.ConnectErrors) })
	each("request_bytes_total", counter, "Bytes from client to server.",
		func(l labels, p health.Port) { e.sample(l, float64(p.RequestBytes)) })
	each("response_bytes_total", counter, "Bytes from server to client.",
		func(l labels, p health.Port) { e.sample(l, float64(p.ResponseBytes)) })
	each("retransmits_total", counter, "Segments sent again on the leg that crosses the network.",
		func(l labels, p health.Port) { e.sample(l, float64(p.Retransmits)) })
	each("round_trip_seconds", histogram, "TCP round-trip time of the leg that crosses the network.",
		func(l labels, p health.Port) { e.histogram(l, p.RoundTrip) })
	each("connect_seconds", histogram, "Time to connect to the server.",
		func(l labels, p health.Port) { e.histogram(l, p.Connect) })
	each("first_byte_seconds", histogram, "Time from a request's last bytes to the first byte back.",
		func(l labels, p health.Port) { e.histogram(l, p.FirstByte) })
}

func byReason[R ~string](e *exposition, l labels, known []R, counts map[R]uint64) {
	reasons := slices.AppendSeq(slices.Clone(known), maps.Keys(counts))
	slices.Sort(reasons)
	for _, reason := range slices.Compact(reasons) {
		e.sample(l.and("reason", string(reason)), float64(counts[reason]))
	}
}

func portLabels(d health.Direction, port uint16) labels {
	name := "other"
	if port != 0 {
		name = strconv.Itoa(int(port))
	}
	return label("direction", string(d)).and("port", name)
}

func oneIf(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
