package sidecar

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/loopcar/loopcar/sidecar/config"
	"github.com/loopcar/loopcar/sidecar/internal/relay"
)

// prepareRoutes keeps the routes that have not changed, with the addresses that they have resolved.
func (s *sidecar) prepareRoutes(cfg config.Config, old []*relay.Route) (routes []*relay.Route) {
	for _, wanted := range cfg.Traffic.Routes {
		if i := slices.IndexFunc(old, func(r *relay.Route) bool { return r.Config == wanted }); i >= 0 {
			routes = append(routes, old[i])
		} else {
			routes = append(routes, s.relay.NewRoute(wanted))
		}
	}
	return routes
}

// openRoutes opens the listeners that are missing. A route whose address is
// unchanged keeps its listener, and so its backlog.
func (s *sidecar) openRoutes(routes []*relay.Route, backlog int) error {
	var moved []*relay.Route
	for _, route := range routes {
		if s.listeners[route.Listen] != nil {
			continue
		}
		other, taken := s.listenerOn(route.Listen.Port())
		overlaps := taken && (other.Addr().IsUnspecified() || route.Listen.Addr().IsUnspecified())
		switch err := s.openRoute(route, backlog); {
		case overlaps && errors.Is(err, unix.EADDRINUSE):
			moved = append(moved, route)
		case err != nil:
			return err
		}
	}
	// These come last, because the port's old listener has to close first.
	for _, route := range moved {
		other, _ := s.listenerOn(route.Listen.Port())
		s.closeListener(other)
		if err := s.openRoute(route, backlog); err != nil {
			return err
		}
	}
	return nil
}

func (s *sidecar) openRoute(route *relay.Route, backlog int) error {
	l, err := s.relay.ListenRoute(route, backlog)
	if err != nil {
		return fmt.Errorf("traffic.routes: %s: %w", route.Config.Name, err)
	}
	s.listeners[route.Listen] = l
	return nil
}

// keepRoutes closes the listeners of all other routes. Their open connections go on.
func (s *sidecar) keepRoutes(routes []*relay.Route) {
	for addr := range s.listeners {
		captured := addr.Port() == config.InboundPort || addr.Port() == config.OutboundPort
		if !captured && !slices.ContainsFunc(routes, func(r *relay.Route) bool { return r.Listen == addr }) {
			s.closeListener(addr)
		}
	}
}

func (s *sidecar) restoreRoutes(routes []*relay.Route, cfg config.Config) error {
	s.keepRoutes(routes)
	return s.openRoutes(routes, cfg.Queues.AcceptBacklog)
}

func (s *sidecar) listenerOn(port uint16) (netip.AddrPort, bool) {
	for addr := range s.listeners {
		if addr.Port() == port {
			return addr, true
		}
	}
	return netip.AddrPort{}, false
}

func (s *sidecar) closeListener(addr netip.AddrPort) {
	s.listeners[addr].Close()
	delete(s.listeners, addr)
}
