package sidecar

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/loopcar/loopcar/internal/version"
	"github.com/loopcar/loopcar/sidecar/config"
	"github.com/loopcar/loopcar/sidecar/health"
	"github.com/loopcar/loopcar/sidecar/internal/monitor"
	"github.com/loopcar/loopcar/sidecar/internal/relay"
)

// The exported methods here are the admin endpoint's source.

func (s *sidecar) Health() health.Report {
	counts := s.relay.Admission.Counts()
	opened, _ := s.relay.Telemetry.Totals()
	report := health.Report{
		PodUID: s.options.PodUID, Version: version.String(), StartedAt: s.startedAt, Draining: s.draining.Load(),
		Connections: health.Connections{Active: counts.Active, Pending: counts.Pending, Accepted: opened, Limit: counts.Limit},
	}
	s.monitor.Assess(s.sample(), &report)

	var problems []health.Problem
	s.mu.Lock()
	report.Revision, report.Capturing = s.inForce.Revision, s.captures
	for _, reason := range slices.Sorted(maps.Keys(s.problems)) {
		problems = append(problems, health.Problem{Reason: reason, Message: s.problems[reason]})
	}
	s.mu.Unlock()
	report.Problems = slices.Concat(problems, report.Problems, unresolved(s.currentRoutes()))
	report.Healthy = !slices.ContainsFunc(report.Problems, func(p health.Problem) bool { return p.Reason.Unhealthy() })
	return report
}

// unresolved names the first route whose target's last lookup failed.
func unresolved(routes []*relay.Route) []health.Problem {
	for _, route := range routes {
		if route.Name == nil {
			continue
		}
		if _, err := route.Name.Last(); err != nil {
			message := fmt.Sprintf("The target of route %s does not resolve: %v. Check its target.host and the pod's DNS.", route.Config.Name, err)
			return []health.Problem{{Reason: health.RouteUnresolved, Message: message}}
		}
	}
	return nil
}

func (s *sidecar) Ports() []health.Port { return s.relay.Telemetry.Ports() }

func (s *sidecar) Destinations() []health.Destination { return s.relay.Telemetry.Destinations() }

func (s *sidecar) Connections(ctx context.Context) ([]health.Connection, error) {
	return s.relay.Connections(ctx)
}

func (s *sidecar) Config() config.Config {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.inForce
}

func (s *sidecar) Ready() error {
	if s.draining.Load() {
		return errors.New("draining")
	}
	return monitor.Unable(s.group.Health())
}

func (s *sidecar) Live() error { return monitor.Wedged(s.group.Health()) }

func (s *sidecar) sample() monitor.Sample {
	_, refused := s.relay.Telemetry.Totals()
	return monitor.Sample{At: time.Now(), Loops: s.group.Health(), Cgroup: s.cgroup.Read(), Refused: refused}
}

func (s *sidecar) currentRoutes() []*relay.Route {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.routes
}

func (s *sidecar) setCapturing(capturing bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.captures = capturing
}

// setProblem logs a problem when it begins or changes. An empty message ends it.
func (s *sidecar) setProblem(reason health.Reason, message string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case message == s.problems[reason]:
	case message == "":
		delete(s.problems, reason)
	case reason.Unhealthy():
		s.problems[reason] = message
		s.log.Error(errors.New(message), "problem", "reason", reason)
	default:
		s.problems[reason] = message
		s.log.Info("warning", "reason", reason, "detail", message)
	}
}

func (s *sidecar) hasProblem(reason health.Reason) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.problems[reason] != ""
}
