package capture

import (
	"errors"
	"net"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/loopcar/loopcar/internal/test/netns"
)

var blocking = Rules{Inbound: true, Outbound: true, Block: true}

func TestOpenChangesNothing(t *testing.T) {
	each(t, inbound, func(r *rig) {
		before := r.state()
		r.open()
		if diff := cmp.Diff(before, r.state()); diff != "" {
			r.Error(diff)
		}
	})
}

func TestDeathResetsBothEndsAndThenBypasses(t *testing.T) {
	each(t, directions, func(r *rig) {
		r.start(both)
		server := r.serve(80)
		c := r.captured(anySource, server)
		r.die()
		r.abort(c.front, c.back)
		for _, end := range []*net.TCPConn{c.client, c.server} {
			if err := read(end); !errors.Is(err, unix.ECONNRESET) {
				r.Errorf("%v read %v, want a reset", end.LocalAddr(), err)
			}
		}
		r.direct(anySource, server)
		// This one meets the flow that still leads to the dead listener.
		r.check(c.client.Close())
		r.direct(netns.AddrPort(c.client.LocalAddr()), server)
	})
}

// A dying process loses its listener and its rules one after the other.
func TestASYNThatMeetsTheDeathGetsThrough(t *testing.T) {
	each(t, directions, func(r *rig) {
		r.start(both)
		server := r.serve(80)
		r.check(r.listener.Close())
		r.awaitGone("LISTEN")
		dialled := make(chan error, 1)
		go func() {
			conn, err := r.from.Dial(netns.AddrPort(server.Addr()))
			if err == nil {
				err = conn.Close()
			}
			dialled <- err
		}()
		netns.Eventually(r, func() error {
			if !strings.Contains(r.pod.Run("nstat", "-as", "TcpOutRsts"), "TcpOutRsts") {
				return errors.New("no SYN has met the closed port")
			}
			return nil
		})
		r.check(r.capture.Close())
		r.check(<-dialled)
		r.accept(server)
	})
}

func TestBlockRefusesUntilTheSidecarIsBack(t *testing.T) {
	each(t, directions, func(r *rig) {
		rules := blocking
		rules.InboundExcludePorts, rules.OutboundExcludePorts = []uint16{81}, []uint16{81}
		r.start(rules)
		server, excluded := r.serve(80), r.serve(81)
		r.die()
		r.refused(80)
		r.direct(anySource, excluded)

		r.start(rules)
		r.captured(anySource, server)
		r.check(errors.Join(r.capture.Close(), r.listener.Close()))
		r.awaitGone("LISTEN")
		r.refused(80)

		r.start(both)
		r.die()
		r.direct(anySource, server)
	})
}

func TestCloseLetsOpenConnectionsFinish(t *testing.T) {
	each(t, directions, func(r *rig) {
		r.start(both)
		server := r.serve(80)
		open := r.captured(anySource, server)
		queued := r.dial(r.from, net.Dialer{}, anySource, netns.AddrPort(server.Addr()))
		r.check(r.capture.Close())
		r.direct(anySource, server)
		r.relay(queued, server)
		r.carries(open)
		if _, err := r.tryApply(both); err == nil {
			r.Error("Apply worked after Close")
		}
	})
}

func TestRestartInstallsTheSameRulesOnce(t *testing.T) {
	each(t, directions, func(r *rig) {
		server := r.serve(80)
		// Conntrack first meets this connection in mid-stream.
		oldClient, oldServer := r.direct(anySource, server)
		r.start(both)
		first := r.state()
		r.talks(oldClient, oldServer)
		r.die()
		bypassClient, bypassServer := r.direct(anySource, server)
		r.start(both)
		if diff := cmp.Diff(first, r.state()); diff != "" {
			r.Error(diff)
		}
		r.talks(oldClient, oldServer)
		r.talks(bypassClient, bypassServer)
		r.captured(anySource, server)
	})
}

func TestChangesBreakNoConnection(t *testing.T) {
	each(t, directions, func(r *rig) {
		r.start(both)
		server := r.serve(80)
		c := r.captured(anySource, server)
		r.apply(Rules{Inbound: true, Outbound: true, InboundExcludePorts: []uint16{80}, OutboundExcludePorts: []uint16{80}})
		client, accepted := r.direct(anySource, server)
		for _, rules := range []Rules{blocking, {}, both} {
			r.apply(rules)
			r.carries(c)
			r.talks(client, accepted)
		}
		r.captured(anySource, server)
	})
}

func TestAFailedChangeChangesNothing(t *testing.T) {
	each(t, inbound, func(r *rig) {
		r.start(both)
		before, send := r.state(), r.capture.send
		r.capture.send = func(batch []netlink.Message, commit bool) error {
			if commit {
				batch = append(batch, table{ipv4, "absent"}.delete(), table{ipv6, "absent"}.delete())
			}
			return send(batch, commit)
		}
		if _, err := r.tryApply(Rules{Block: true}); !errors.Is(err, unix.ENOENT) {
			r.Fatalf("got %v, want the kernel's refusal", err)
		}
		if diff := cmp.Diff(before, r.state()); diff != "" {
			r.Error(diff)
		}
		r.capture.send = send
		r.apply(blocking)
	})
}

func TestASecondSidecarIsTurnedAway(t *testing.T) {
	each(t, inbound, func(r *rig) {
		r.start(both)
		err := r.pod.Do(func() error {
			second, err := Open()
			r.check(err)
			_, err = second.Apply(Rules{})
			return errors.Join(err, second.Close())
		})
		if err == nil || !strings.Contains(err.Error(), "another sidecar") {
			r.Errorf("got %v, want the other sidecar named", err)
		}
		r.captured(anySource, r.serve(80))
	})
}

// The namespace's own timeout stands in for the 60 s after which a half-closed flow is forgotten.
func TestHalfClosedFlowsAreRemembered(t *testing.T) {
	each(t, directions, func(r *rig) {
		r.start(both)
		r.pod.Sysctl("netfilter/nf_conntrack_tcp_timeout_fin_wait", "0")
		r.pod.Sysctl("netfilter/nf_conntrack_tcp_timeout_close_wait", "0")
		c := r.captured(anySource, r.serve(80))
		r.finish(c.client, c.front)
		r.finish(c.back, c.server)
	})
}
