package main

import (
	"slices"

	"github.com/loopcar/loopcar/bench/internal/load"
)

type metric struct {
	name       string
	higherWins bool
}

var (
	cpuPerRequest     = metric{name: "CPU µs/request"}
	machinePerRequest = metric{name: "machine µs/request"}
	cpuPerGiB         = metric{name: "CPU ms/GiB"}
	machinePerGiB     = metric{name: "machine ms/GiB"}
	requestRate       = metric{name: "requests/s", higherWins: true}
	throughput        = metric{name: "Gbit/s", higherWins: true}
	p50               = metric{name: "p50 µs"}
	p99               = metric{name: "p99 µs"}
	addedP50          = metric{name: "added p50 µs"}
	addedP99          = metric{name: "added p99 µs"}
	throttled         = metric{name: "% of periods throttled"}
	idleRSS           = metric{name: "RSS MiB, idle"}
	crowdedRSS        = metric{name: "RSS MiB, 8,000 connections"}
	crowdedCPU        = metric{name: "% of a core, 8,000 connections"}
	readyIn           = metric{name: "ms until ready"}
	imageSize         = metric{name: "image MB"}
)

// crowd is the number of idle connections in the memory and scaling targets.
const crowd = 8000

// row is a metric on which our subjects are compared with the best peer.
type row struct {
	metric
	// limit bounds the ratio to that peer or, if absolute, the figure itself. 0 is no target.
	limit    float64
	absolute bool
	charted  bool
}

type kind int

const (
	traffic kind = iota // a slice of the pattern on a running instance
	memory              // a new instance, idle and then crowded; measured once
	startUp             // a new instance for each round
)

type workload struct {
	name, title string
	subjects    []subject
	kind        kind
	pattern     load.Pattern
	// stretch lengthens the slice, where events are few. 0 is 1.
	stretch int
	rows    []row
	// shown are further metrics for the workload's own table.
	shown []metric
}

func (w workload) String() string { return w.name }

var (
	saturated = load.Pattern{Connections: 64}
	pingPong  = load.Pattern{Connections: 1}
	churn     = load.Pattern{Connections: 16, Reconnect: true}
	bulk      = load.Pattern{Bulk: true}
)

func paced(rate int) load.Pattern { return load.Pattern{Connections: 64, Rate: rate} }

func allWorkloads(proxies []subject) []workload {
	return slices.Concat(targetWorkloads(proxies), echoWorkloads(), otherWorkloads(proxies))
}

func targetWorkloads(proxies []subject) []workload {
	relays := slices.DeleteFunc(slices.Clone(proxies), func(s subject) bool { return s.role == floor })
	withDirect := append(slices.Clone(relays), direct)
	cpu := func(limit float64) []row {
		return []row{{metric: cpuPerRequest, limit: limit, charted: true}, {metric: machinePerRequest}}
	}
	speed := []metric{requestRate, p50, p99}
	return []workload{
		{name: "saturated", title: "64 connections, saturated", subjects: proxies, pattern: saturated, rows: cpu(1), shown: speed},
		{name: "rate-2000", title: "2,000 requests/s", subjects: proxies, pattern: paced(2000), rows: cpu(0.95), shown: speed},
		{name: "rate-100", title: "100 requests/s", subjects: proxies, pattern: paced(100), stretch: 7, rows: cpu(0.95), shown: speed[:2]},
		{name: "ping-pong", title: "One connection, ping-pong", subjects: withDirect, pattern: pingPong, shown: []metric{p50, p99}, rows: []row{
			{metric: addedP50, limit: 1, charted: true}, {metric: addedP99, limit: 1}, {metric: cpuPerRequest}, {metric: machinePerRequest},
		}},
		{name: "connect", title: "A connection per request", subjects: proxies, pattern: churn, rows: cpu(0.9), shown: speed},
		{name: "bulk", title: "One bulk stream", subjects: proxies, pattern: bulk, rows: []row{
			{metric: throughput, limit: 1, charted: true}, {metric: cpuPerGiB, limit: 1, charted: true}, {metric: machinePerGiB},
		}},
		{name: "mixed", title: "Requests beside bulk", subjects: proxies, pattern: load.Pattern{Connections: 64, Rate: 2000, Bulk: true},
			rows: []row{{metric: p99, limit: 1, charted: true}}, shown: []metric{p50, throughput}},
		{name: "memory", title: "Idle", subjects: relays, kind: memory, rows: []row{
			{metric: idleRSS, limit: 10, absolute: true},
			{metric: crowdedRSS, limit: 16, absolute: true, charted: true},
			{metric: crowdedCPU, limit: 0.1, absolute: true},
		}},
		{name: "crowd", title: "Saturated, beside idle connections", subjects: pair(holding(crowd), holding(crowd/10), func(*subject) {}),
			pattern: saturated, rows: []row{{metric: cpuPerRequest, limit: 1.1}, {metric: machinePerRequest}}, shown: speed},
		{name: "start", title: "Start", subjects: relays, kind: startUp, rows: []row{
			{metric: readyIn, limit: 100, absolute: true}, {metric: imageSize, limit: 12, absolute: true},
		}},
	}
}

func echoWorkloads() []workload {
	rows, shown := []row{{metric: cpuPerRequest, limit: 1}}, []metric{machinePerRequest, requestRate, p50, p99}
	return []workload{
		{name: "echo", title: "Echo server, saturated", subjects: echoServers(), pattern: saturated, rows: rows, shown: shown},
		{name: "echo-2000", title: "Echo server, 2,000 requests/s", subjects: echoServers(), pattern: paced(2000), rows: rows, shown: shown},
	}
}

func otherWorkloads(proxies []subject) []workload {
	variant := func(name, threads string) subject { return sidecar(name, shippedSidecar, threads) }
	veth := pair(variant("transparent", ""), subject{name: "no-sidecar"}, func(s *subject) { s.inPod = true })
	workers := pair(variant("2-workers", "workers: 2"), variant("1-worker", ""), func(s *subject) { s.twoCores = true })
	boss := pair(variant("boss-1", "boss: 1, workers: 1"), variant("boss-0", ""), func(*subject) {})
	limited := underLimit(proxies)
	rationed := pair(variant("512Mi", ""), variant("no-limit", ""), func(*subject) {})
	rationed[0].limit = memory512Mi
	on := func(metrics ...metric) (rows []row) {
		for _, m := range metrics {
			rows = append(rows, row{metric: m})
		}
		return rows
	}
	path, cost := on(requestRate, machinePerRequest), on(requestRate, cpuPerRequest, machinePerRequest)
	own := []metric{cpuPerRequest}
	return []workload{
		{name: "veth", title: "Across veth, saturated", subjects: veth, pattern: saturated, rows: path, shown: own},
		{name: "veth-ping-pong", title: "Across veth, ping-pong", subjects: veth, pattern: pingPong, rows: on(p50, p99), shown: own},
		{name: "veth-connect", title: "Across veth, a connection per request", subjects: veth, pattern: churn, rows: path, shown: own},
		{name: "veth-bulk", title: "Across veth, bulk", subjects: veth, pattern: bulk, rows: on(throughput, machinePerGiB), shown: []metric{cpuPerGiB}},
		{name: "workers", title: "Workers, saturated", subjects: workers, pattern: saturated, rows: cost},
		{name: "boss", title: "Boss, a connection per request", subjects: boss, pattern: churn, rows: cost},
		{name: "limit", title: "100m limit, 1,000 requests/s", subjects: limited, pattern: paced(1000), stretch: 3,
			rows: on(cpuPerRequest, p99, throttled), shown: []metric{requestRate}},
		{name: "limit-saturated", title: "100m limit, saturated", subjects: limited, pattern: saturated, stretch: 2,
			rows: on(requestRate, cpuPerRequest), shown: []metric{p99, throttled}},
		{name: "rationed", title: "Memory limit, saturated", subjects: rationed, pattern: saturated, rows: on(cpuPerRequest)},
		{name: "rationed-connect", title: "Memory limit, a connection per request", subjects: rationed, pattern: churn, rows: on(cpuPerRequest)},
		{name: "rationed-upload", title: "Memory limit, 128 KiB per connection", subjects: rationed, pattern: load.Pattern{Uploads: true},
			rows: on(p50, p99, cpuPerRequest)},
		{name: "rationed-bulk", title: "Memory limit, bulk", subjects: rationed, pattern: bulk, rows: on(throughput, cpuPerGiB)},
	}
}
