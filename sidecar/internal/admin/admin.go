// Package admin is the sidecar's read-only HTTP endpoint. Its port is open to
// the pod network, so whatever names a peer answers on loopback alone, and no
// client can hold enough of it to keep the kubelet's probes out.
package admin

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/netip"
	"time"

	"github.com/loopcar/loopcar/sidecar/config"
	"github.com/loopcar/loopcar/sidecar/health"
)

// listTimeout bounds the wait for a stalled loop to list its connections.
const listTimeout = 5 * time.Second

// Source is the sidecar as the endpoint sees it. Its methods are called
// concurrently, and only Connections may wait for an event loop.
type Source interface {
	Health() health.Report
	Ports() []health.Port
	Destinations() []health.Destination
	Connections(context.Context) ([]health.Connection, error)
	Config() config.Config
	// Ready and Live return why the probe should fail.
	Ready() error
	Live() error
}

func routes(src Source) http.Handler {
	mux := http.NewServeMux()
	public := func(path string, h http.HandlerFunc) { mux.Handle("GET "+path, h) }
	local := func(path string, h http.HandlerFunc) { public(path, loopbackOnly(h)) }

	public(health.PathReady, probe(src.Ready))
	public(health.PathLive, probe(src.Live))
	public(health.PathHealth, func(w http.ResponseWriter, _ *http.Request) {
		report := src.Health()
		report.Problems, report.Loops = orEmpty(report.Problems), orEmpty(report.Loops)
		writeJSON(w, report)
	})
	public(health.PathPorts, func(w http.ResponseWriter, _ *http.Request) { writeList(w, src.Ports()) })
	public(health.PathMetrics, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
		writeMetrics(w, src.Health(), src.Ports(), src.Config())
	})

	local(health.PathConfig, func(w http.ResponseWriter, _ *http.Request) { writeJSON(w, src.Config()) })
	local(health.PathDestinations, func(w http.ResponseWriter, _ *http.Request) { writeList(w, src.Destinations()) })
	local(health.PathConnections, func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), listTimeout)
		defer cancel()
		connections, err := src.Connections(ctx)
		if err != nil {
			http.Error(w, "cannot list the connections: "+err.Error(), http.StatusServiceUnavailable)
			return
		}
		writeList(w, connections)
	})
	local("/debug/pprof/{$}", listProfiles)
	local("/debug/pprof/profile", cpuProfile)
	local("/debug/pprof/{name}", namedProfile)
	return mux
}

// bodiless refuses a request with a body before any of it is read.
func bodiless(next http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.ContentLength != 0 && (r.Method == http.MethodGet || r.Method == http.MethodHead) {
			http.Error(w, "a request may have no body", http.StatusRequestEntityTooLarge)
			return
		}
		next.ServeHTTP(w, r)
	}
}

func loopbackOnly(next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if !addressOf(r.RemoteAddr).IsLoopback() {
			http.Error(w, "this path answers on loopback only; use kubectl loopcar or kubectl port-forward", http.StatusForbidden)
			return
		}
		next(w, r)
	}
}

func addressOf(hostPort string) netip.Addr {
	peer, _ := netip.ParseAddrPort(hostPort) // the zero address is nobody's
	return peer.Addr().Unmap()
}

func probe(check func() error) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if err := check(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		_, _ = io.WriteString(w, "ok\n")
	}
}

func writeJSON[T any](w http.ResponseWriter, value T) {
	w.Header().Set("Content-Type", "application/json")
	if err := json.NewEncoder(w).Encode(value); err != nil {
		panic(http.ErrAbortHandler) // so that the client cannot take a part for the whole
	}
}

// writeList encodes an item at a time, so that a long list is never in memory as text.
func writeList[T any](w http.ResponseWriter, items []T) {
	w.Header().Set("Content-Type", "application/json")
	_, _ = io.WriteString(w, "[")
	for i := range items {
		if i > 0 {
			_, _ = io.WriteString(w, ",")
		}
		writeJSON(w, &items[i])
	}
	_, _ = io.WriteString(w, "]\n")
}

func orEmpty[T any](items []T) []T {
	if items == nil {
		return []T{}
	}
	return items
}
