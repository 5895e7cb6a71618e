package sidecar

import (
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/loopcar/loopcar/sidecar/config"
	"github.com/loopcar/loopcar/sidecar/health"
	"github.com/loopcar/loopcar/sidecar/internal/capture"
)

// handshakeGrace lets the handshakes that were diverted last reach the listeners before those close.
const handshakeGrace = 50 * time.Millisecond

type capturer struct {
	capture *capture.Capture
	rules   *capture.Rules // nil until some are in force
}

// openCapture gets as far as listening, which must come before the rules.
func (s *sidecar) openCapture(cfg config.Config) (err error) {
	if cfg.Traffic.Mode != config.Transparent {
		return nil
	}
	c := &s.capturer
	if c.capture == nil {
		if err := capture.RaiseCapability(); err != nil {
			return err
		}
		if c.capture, err = capture.Open(); err != nil {
			return err
		}
	}
	for _, direction := range []health.Direction{health.Inbound, health.Outbound} {
		if addr := capture.ListenAddress(direction); s.listeners[addr] == nil {
			l, err := s.relay.ListenCaptured(c.capture, direction, cfg.Queues.AcceptBacklog)
			if err != nil {
				return err
			}
			s.listeners[addr] = l
		}
	}
	return nil
}

// applyCapture brings the rules up to date, given how openCapture went. A pod
// that cannot capture at all runs without, unless its policy says Block.
func (s *sidecar) applyCapture(cfg config.Config, err error) error {
	if cfg.Traffic.Mode != config.Transparent {
		return nil
	}
	c, rules := &s.capturer, s.rules(cfg.Traffic)
	if err == nil && reflect.DeepEqual(c.rules, &rules) {
		return nil
	}
	var degraded []string
	if err == nil {
		degraded, err = c.capture.Apply(rules)
	}
	if err != nil {
		if rules.Block || c.rules != nil {
			return fmt.Errorf("cannot capture traffic: %w", err)
		}
		s.setProblem(health.CaptureUnavailable, fmt.Sprintf(
			"Traffic is not captured: %v. Give the sidecar NET_ADMIN on a kernel with nf_tables, or use traffic.mode Explicit.", err))
		return nil
	}
	c.rules = &rules
	s.setProblem(health.CaptureUnavailable, "")
	s.setProblem(health.CaptureDegraded, strings.Join(degraded, "; "))
	s.setCapturing(rules.Inbound || rules.Outbound)
	return nil
}

func (s *sidecar) rules(t config.Traffic) capture.Rules {
	excluded := append(slices.Clone(t.Inbound.ExcludePorts), s.adminPort)
	for _, route := range t.Routes {
		// A route on loopback leaves the same port of the pod's address to the app.
		if addr, _ := netip.ParseAddr(route.Listen.Host); !addr.IsLoopback() {
			excluded = append(excluded, route.Listen.Port)
		}
	}
	return capture.Rules{
		Inbound: t.Inbound.Enabled, Outbound: t.Outbound.Enabled, Block: t.OnSidecarFailure == config.Block,
		InboundExcludePorts: excluded, OutboundExcludePorts: t.Outbound.ExcludePorts, OutboundExcludeCIDRs: t.Outbound.ExcludeCIDRs,
	}
}

func (s *sidecar) stopCapturing() {
	c := &s.capturer
	if c.capture == nil {
		return
	}
	if err := c.capture.Close(); err != nil {
		s.log.Error(err, "cannot stop capturing")
	}
	s.setCapturing(false)
	time.Sleep(handshakeGrace)
}
