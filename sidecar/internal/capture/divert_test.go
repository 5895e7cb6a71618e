package capture

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/loopcar/loopcar/internal/test/netns"
	"github.com/loopcar/loopcar/sidecar/config"
	"github.com/loopcar/loopcar/sidecar/health"
)

var inbound, outbound = directions[:1], directions[1:]

func TestServerSeesTheClientsAddressAndPort(t *testing.T) {
	each(t, directions, func(r *rig) {
		r.start(both)
		r.captured(anySource, r.serve(80))
	})
}

func TestSecondAddressesAreKept(t *testing.T) {
	each(t, directions, func(r *rig) {
		second := r.Pod.Next()
		r.pod.AddAddress("eth0", netip.PrefixFrom(second, second.BitLen()))
		r.start(both)
		if r.direction == health.Inbound {
			r.serverIP = second
		} else {
			r.clientIP = second
		}
		server := r.serve(80)
		c := r.relay(r.dial(r.from, net.Dialer{}, r.clientPort(0), netns.AddrPort(server.Addr())), server)
		if got := netns.AddrPort(c.server.RemoteAddr()).Addr(); got != r.clientIP {
			r.Errorf("the server sees %v, want %v", got, r.clientIP)
		}
	})
}

func TestUnreachablePortsStillRefuse(t *testing.T) {
	each(t, inbound, func(r *rig) {
		r.start(both)
		r.pod.Listen(netip.AddrPortFrom(r.Loopback, 81))
		r.refused(80)
		r.refused(81)
	})
}

func TestTrafficWithinThePodIsLeftAlone(t *testing.T) {
	each(t, inbound, func(r *rig) {
		r.start(both)
		r.from = r.pod
		r.direct(anySource, r.serve(80))
		r.direct(anySource, r.pod.Listen(netip.AddrPortFrom(r.Loopback, 81)))
	})
}

func TestOnlyTheEnabledDirectionIsDiverted(t *testing.T) {
	each(t, directions, func(r *rig) {
		r.start(Rules{Inbound: r.direction != health.Inbound, Outbound: r.direction != health.Outbound})
		r.direct(anySource, r.serve(80))
	})
}

func TestExcludedPorts(t *testing.T) {
	each(t, directions, func(r *rig) {
		r.start(Rules{Inbound: true, Outbound: true, InboundExcludePorts: []uint16{80}, OutboundExcludePorts: []uint16{81}})
		excluded, included := r.serve(80), r.serve(81)
		if r.direction == health.Outbound {
			excluded, included = included, excluded
		}
		r.direct(anySource, excluded)
		r.captured(anySource, included)
	})
}

func TestExcludedCIDRs(t *testing.T) {
	each(t, outbound, func(r *rig) {
		server := r.serve(80)
		bits := r.Peer.BitLen()
		otherFamily := netip.MustParsePrefix(map[int]string{32: "::/0", 128: "0.0.0.0/0"}[bits])
		r.start(Rules{Outbound: true, OutboundExcludeCIDRs: []netip.Prefix{netip.PrefixFrom(r.Pod, bits-1), otherFamily}})
		r.captured(anySource, server)
		r.apply(Rules{Outbound: true, OutboundExcludeCIDRs: []netip.Prefix{netip.PrefixFrom(r.Pod, bits-2)}})
		r.direct(anySource, server)
	})
}

func TestTheLongestListsFitOneTransaction(t *testing.T) {
	each(t, directions, func(r *rig) {
		rules := both
		for i := range uint16(512) {
			rules.InboundExcludePorts = append(rules.InboundExcludePorts, 1000+i)
			rules.OutboundExcludePorts = append(rules.OutboundExcludePorts, 1000+i)
			rules.OutboundExcludeCIDRs = append(rules.OutboundExcludeCIDRs, netip.MustParsePrefix(fmt.Sprintf("2001:db8:1:%x::/64", i)))
		}
		r.start(rules)
		r.direct(anySource, r.serve(1511))
		r.captured(anySource, r.serve(1512))
	})
}

func TestARoutesDialIsNotCaptured(t *testing.T) {
	each(t, outbound, func(r *rig) {
		r.start(both)
		server := r.serve(80)
		r.talks(r.dial(r.pod, net.Dialer{Control: control(PrepareRouteDial)}, anySource, netns.AddrPort(server.Addr())), r.accept(server))
	})
}

func TestDiallingAListenerIsRecognised(t *testing.T) {
	each(t, directions, func(r *rig) {
		r.start(both)
		for ns, addrs := range map[*netns.Namespace][]netip.Addr{r.peer: {r.Pod}, r.pod: {r.Pod, r.Loopback}} {
			for _, addr := range addrs {
				r.dial(ns, net.Dialer{}, anySource, netip.AddrPortFrom(addr, listenPort(r.direction)))
				if flow, err := r.flow(r.accept(r.listener)); !errors.Is(err, ErrSelf) {
					r.Errorf("dialling %v: flow %v, error %v; want ErrSelf", addr, flow, err)
				}
			}
		}
	})
}

func TestAnotherHostsListenerPortsAreReachable(t *testing.T) {
	each(t, outbound, func(r *rig) {
		r.start(both)
		r.direct(anySource, r.serve(config.InboundPort))
		r.direct(anySource, r.serve(config.OutboundPort))
	})
}

func TestSocketsBoundToADevice(t *testing.T) {
	each(t, directions, func(r *rig) {
		r.start(both)
		toDevice := control(func(fd int) error { return unix.BindToDevice(fd, "eth0") })
		address := netip.AddrPortFrom(r.serverIP, 80)
		server := r.to.ListenWith(net.ListenConfig{Control: toDevice}, address)
		r.relay(r.dial(r.from, net.Dialer{Control: toDevice}, anySource, address), server)
	})
}

func TestLinkLocalAddressesAreLeftAlone(t *testing.T) {
	t.Parallel()
	for _, d := range directions {
		r := newRig(t, netns.IPv6, d)
		r.to.AddAddress("eth0", netip.MustParsePrefix("fe80::80/64"))
		r.start(both)
		server := r.to.Listen(netip.MustParseAddrPort("[::]:80"))
		// The zone is eth0's index, since Go caches names across namespaces.
		var link *net.Interface
		r.from.Must(func() (err error) {
			link, err = net.InterfaceByName("eth0")
			return err
		})
		r.talks(r.dial(r.from, net.Dialer{}, anySource, netip.MustParseAddrPort(fmt.Sprintf("[fe80::80%%%d]:80", link.Index))), r.accept(server))
	}
}

// A pod with a second network answers each by a rule on its source address.
func TestRoutingBySource(t *testing.T) {
	each(t, directions, func(r *rig) {
		pod, gateway, far := "198.51.100.2/24", "198.51.100.1/24", "203.0.113.9/32"
		if r.Pod.Is6() {
			pod, gateway, far = "2001:db8:1::2/64", "2001:db8:1::1/64", "2001:db8:2::9/128"
		}
		podAt, gatewayAt, farAt := netip.MustParsePrefix(pod), netip.MustParsePrefix(gateway), netip.MustParsePrefix(far)
		other := netns.New(r)
		netns.Link(r.pod, other, "net1")
		r.pod.AddAddress("net1", podAt)
		other.AddAddress("net1", gatewayAt)
		other.AddAddress("net1", farAt)
		r.pod.IP(fmt.Sprintf("route add default via %s table 100", gatewayAt.Addr()))
		r.pod.Run("ip", map[bool]string{true: "-4", false: "-6"}[r.Pod.Is4()], "rule", "add", "from", podAt.Addr().String(), "table", "100")
		r.start(both)

		r.from, r.clientIP, r.serverIP = other, farAt.Addr(), podAt.Addr()
		if r.direction == health.Outbound {
			r.from, r.to, r.clientIP, r.serverIP = r.pod, other, podAt.Addr(), farAt.Addr()
		}
		server := r.serve(80)
		c := r.relay(r.dial(r.from, net.Dialer{}, r.clientPort(0), netns.AddrPort(server.Addr())), server)
		if got := netns.AddrPort(c.server.RemoteAddr()).Addr(); got != r.clientIP {
			r.Errorf("the server sees %v, want %v", got, r.clientIP)
		}
	})
}

func TestIPv6Disabled(t *testing.T) {
	t.Parallel()
	for _, d := range directions {
		r := newRig(t, netns.IPv4, d)
		r.pod.Sysctl("ipv6/conf/all/disable_ipv6", "1")
		r.start(both)
		r.captured(anySource, r.serve(80))
	}
}

func TestGateways(t *testing.T) {
	t.Parallel()
	pod, _ := netns.NewPair(t, netns.Families...)
	pod.IP("route add 203.0.113.0/24 via 192.0.2.9",
		"route add default metric 5 nexthop via 192.0.2.10 nexthop via 192.0.2.1",
		"-4 route add default metric 6 via inet6 2001:db8::11")
	var got []netip.Addr
	pod.Must(func() (err error) {
		got, err = Gateways()
		return err
	})
	want := []netip.Addr{netns.IPv4.Peer, netip.MustParseAddr("192.0.2.10"), netns.IPv6.Peer, netip.MustParseAddr("2001:db8::11")}
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
