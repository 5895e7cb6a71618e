// Package sidecar is the Loopcar proxy: it captures or routes a pod's TCP
// connections, relays them on an event loop group, follows its configuration
// file and reports its health.
package sidecar

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"

	"github.com/loopcar/loopcar/eventloop"
	"github.com/loopcar/loopcar/sidecar/config"
	"github.com/loopcar/loopcar/sidecar/health"
	"github.com/loopcar/loopcar/sidecar/internal/admin"
	"github.com/loopcar/loopcar/sidecar/internal/budget"
	"github.com/loopcar/loopcar/sidecar/internal/cgroup"
	"github.com/loopcar/loopcar/sidecar/internal/logging"
	"github.com/loopcar/loopcar/sidecar/internal/monitor"
	"github.com/loopcar/loopcar/sidecar/internal/relay"
	"github.com/loopcar/loopcar/sidecar/internal/watch"
)

const (
	// tickPeriod is how often the counters are sampled and the container's limits read.
	tickPeriod = time.Second
	// Every retryTicks, what failed for a cause outside the file is tried again.
	retryTicks = 5
	// loopWait bounds every wait for the loops, since one of them may be stuck.
	loopWait = time.Second
)

// Options is what a sidecar cannot learn from its configuration file.
type Options struct {
	ConfigFile string
	// AdminAddress is where health and metrics are served, as host:port.
	AdminAddress string
	// Log gets one JSON object a line.
	Log io.Writer

	// PodUID is set for an injected sidecar. It is reported in health, and under
	// the Bypass policy it makes a bad configuration no reason to fail the pod.
	PodUID string
	// Connections from NodeIPs or a default gateway to ProbePorts may exceed the limits by a few.
	NodeIPs    []netip.Addr
	ProbePorts []uint16
}

type sidecar struct {
	// Fixed once started.
	options   Options
	log       logr.Logger
	logLevel  *logging.Level
	startedAt time.Time
	adminPort uint16
	cgroup    *cgroup.Group
	group     *eventloop.Group
	relay     *relay.Relay
	monitor   monitor.Monitor

	// These belong to Run's goroutine.
	mode      config.Mode // empty until a configuration has been accepted
	listeners map[netip.AddrPort]*eventloop.Listener
	capturer  capturer
	sizing    sizing
	plan      budget.Plan

	// The admin endpoint reads these.
	draining atomic.Bool
	mu       sync.Mutex
	inForce  config.Config
	routes   []*relay.Route
	captures bool
	problems map[health.Reason]string
}

// Run is the sidecar's whole life. When ctx ends it drains the connections and
// returns nil. It sets GOMAXPROCS to suit its loops, so it should have the process to itself.
func Run(ctx context.Context, options Options) error {
	s := &sidecar{
		options: options, startedAt: time.Now(), cgroup: cgroup.Open(),
		listeners: map[netip.AddrPort]*eventloop.Listener{}, problems: map[health.Reason]string{},
	}
	defer s.cgroup.Close()
	s.log, s.logLevel = logging.New(options.Log)
	defer s.logLevel.Flush()

	// What follows outlives ctx, so that health answers during the drain.
	background, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	changed := watch.File(background, options.ConfigFile, s.log)

	adminListener, err := s.listenAdmin(background)
	if err != nil {
		return err
	}
	defer func() { _ = adminListener.Close() }()
	if s.group, err = eventloop.NewGroup(eventloop.Options{Workers: 1}); err != nil {
		return err
	}
	s.relay = relay.New(s.group, s.log)
	if err := s.start(background); err != nil {
		return errors.Join(err, s.stop(background))
	}
	adminDone := make(chan error, 1)
	go func() { adminDone <- admin.Serve(background, adminListener, s, s.log.WithName("admin")) }()
	s.log.Info("started", "admin", adminListener.Addr().String())

	return errors.Join(s.serve(ctx, changed, adminDone), s.stop(background))
}

func (s *sidecar) listenAdmin(ctx context.Context) (net.Listener, error) {
	var lc net.ListenConfig
	lc.SetMultipathTCP(false)
	l, err := lc.Listen(ctx, "tcp", s.options.AdminAddress)
	if err != nil {
		return nil, fmt.Errorf("admin address: %w", err)
	}
	if addr, ok := l.Addr().(*net.TCPAddr); ok {
		s.adminPort = addr.AddrPort().Port()
	}
	return l, nil
}

func (s *sidecar) serve(ctx context.Context, changed <-chan struct{}, adminDone <-chan error) error {
	ticker := time.NewTicker(tickPeriod)
	defer ticker.Stop()
	s.monitor.Record(s.sample())
	for ticks := 1; ; {
		select {
		case <-ctx.Done():
			return nil
		case <-s.group.Done():
			return nil // stop reports why
		case err := <-adminDone:
			return fmt.Errorf("admin endpoint: %w", err)
		case <-changed:
			s.reload(ctx)
		case <-ticker.C:
			sample := s.sample()
			s.monitor.Record(sample)
			s.followLimits(ctx, sample.Cgroup)
			if ticks++; ticks%retryTicks == 0 {
				s.retry(ctx)
			}
		}
	}
}

// stop ends capture, waits for the open connections, and resets those that outstay the drain.
func (s *sidecar) stop(ctx context.Context) error {
	s.draining.Store(true)
	s.stopCapturing()
	drain, cancel := context.WithTimeout(ctx, time.Duration(s.Config().Connections.DrainTimeout))
	defer cancel()
	if s.relay.Drain(drain) != nil {
		s.log.Info("resetting the connections that outlasted drainTimeout", "connections", s.relay.Admission.Counts().Active)
	}
	return s.group.Shutdown(ctx)
}
