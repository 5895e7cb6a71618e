// Package relay carries each accepted connection to its target, as a pipeline of
// event loop handlers:
//
//	client:  PROXY header (if the route takes one) → admission → relay
//	server:  relay
//
// The loops move the bytes. The handlers decide when a connection may begin, pass
// on its half-closes and resets, time it and count it.
package relay

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"

	"github.com/loopcar/loopcar/eventloop"
	"github.com/loopcar/loopcar/sidecar/config"
	"github.com/loopcar/loopcar/sidecar/health"
	"github.com/loopcar/loopcar/sidecar/internal/admission"
	"github.com/loopcar/loopcar/sidecar/internal/budget"
	"github.com/loopcar/loopcar/sidecar/internal/capture"
	"github.com/loopcar/loopcar/sidecar/internal/telemetry"
)

// Relay is what all connections share. Its methods may be called from any goroutine.
type Relay struct {
	Admission *admission.Controller
	Telemetry telemetry.Registry
	Windows   budget.Pool

	group    *eventloop.Group
	log      logr.Logger
	epoch    time.Time
	settings atomic.Pointer[Settings]
	draining atomic.Bool
}

// Settings is the part of the configuration that connections read. It is replaced, never changed.
type Settings struct {
	Connections    config.Connections
	PendingTimeout time.Duration
	Routes         []*Route
	// Capture is nil unless the sidecar may capture.
	Capture *capture.Capture
	// OwnPorts are the sidecar's, other than its routes'.
	OwnPorts []uint16
	// The kubelet's probes come from ProbeSources to ProbePorts.
	ProbeSources []netip.Addr
	ProbePorts   []uint16
}

func (s *Settings) isProbe(peer netip.Addr, port uint16) bool {
	return slices.Contains(s.ProbePorts, port) && slices.Contains(s.ProbeSources, peer.WithZone(""))
}

// New returns a relay that runs on group.
func New(group *eventloop.Group, log logr.Logger) *Relay {
	r := &Relay{Admission: admission.New(), group: group, log: log, epoch: time.Now().Add(-time.Second)}
	r.settings.Store(&Settings{})
	return r
}

// Configure puts settings in force for new connections. [Relay.Review] brings open ones up to date.
func (r *Relay) Configure(settings Settings) { r.settings.Store(&settings) }

// Review has every connection look at its timeouts again, and give back a wide window that it is not using.
func (r *Relay) Review(ctx context.Context) error {
	return r.visit(ctx, func(s *session) {
		s.shrinkIfIdle()
		s.arm()
	})
}

// Drain waits for the connections to end, and lets go of those that the app has left behind.
func (r *Relay) Drain(ctx context.Context) error {
	r.draining.Store(true)
	_ = r.Review(ctx) // if ctx ends, the drain says so
	return r.group.Drain(ctx)
}

// Connections lists the connections that have been admitted, oldest first.
func (r *Relay) Connections(ctx context.Context) ([]health.Connection, error) {
	var mu sync.Mutex
	all := []health.Connection{}
	err := r.visit(ctx, func(s *session) {
		if s.phase >= resolving {
			described := s.describe()
			mu.Lock()
			defer mu.Unlock()
			all = append(all, described)
		}
	})
	if err != nil {
		return nil, err
	}
	slices.SortFunc(all, func(a, b health.Connection) int { return cmp.Compare(b.AgeSeconds, a.AgeSeconds) })
	return all, nil
}

func (r *Relay) visit(ctx context.Context, fn func(*session)) error {
	return r.group.Visit(ctx, func(c *eventloop.Conn) {
		if handlers := c.Pipeline(); len(handlers) > 0 {
			if side, ok := handlers[len(handlers)-1].(*clientSide); ok {
				fn((*session)(side))
			}
		}
	})
}
