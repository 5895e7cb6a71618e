package netns

import (
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
)

// Family is a version of IP, with the addresses that NewPair gives out. They
// are from the ranges that are reserved for documentation.
type Family struct {
	Version                       string
	Pod, Peer, Loopback, Wildcard netip.Addr
	bits                          int
}

// The families.
var (
	IPv4 = Family{"IPv4", netip.MustParseAddr("192.0.2.2"), netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("127.0.0.1"), netip.IPv4Unspecified(), 24}
	IPv6 = Family{"IPv6", netip.MustParseAddr("2001:db8::2"), netip.MustParseAddr("2001:db8::1"), netip.IPv6Loopback(), netip.IPv6Unspecified(), 64}

	Families = []Family{IPv4, IPv6}
)

// NewPair makes a pod and a peer that is also its gateway, joined by eth0, with
// strict reverse-path filtering as on many clusters.
func NewPair(t testing.TB, families ...Family) (pod, peer *Namespace) {
	t.Helper()
	pod, peer = New(t), New(t)
	pod.Sysctl("ipv4/conf/all/rp_filter", "1")
	Link(pod, peer, "eth0")
	for _, f := range families {
		pod.AddAddress("eth0", netip.PrefixFrom(f.Pod, f.bits))
		peer.AddAddress("eth0", netip.PrefixFrom(f.Peer, f.bits))
		pod.IP("route add default via " + f.Peer.String())
	}
	return pod, peer
}

// Link joins two namespaces with a veth pair that has the same name at both ends.
func Link(a, b *Namespace, device string) {
	a.t.Helper()
	a.IP(fmt.Sprintf("link add %s type veth peer name %[1]s netns /proc/%d/fd/%d", device, os.Getpid(), b.file.Fd()))
	for _, n := range []*Namespace{a, b} {
		// Duplicate address detection would keep IPv6 waiting for a second or two.
		n.Sysctl("ipv6/conf/"+device+"/accept_dad", "0")
		n.IP("link set " + device + " up")
	}
	for _, n := range []*Namespace{a, b} {
		// The kernel notices the carrier in the background, and drops packets until then.
		Eventually(a.t, func() error {
			if state := n.IP("link show " + device); !strings.Contains(state, "state UP") {
				return fmt.Errorf("the link is not up: %s", state)
			}
			return nil
		})
	}
}

// AddAddress gives a device an address that can be used at once.
func (n *Namespace) AddAddress(device string, address netip.Prefix) {
	n.t.Helper()
	if address.Addr().Is4() {
		n.IP(fmt.Sprintf("address add %s dev %s", address, device))
		return
	}
	n.IP(fmt.Sprintf("address add %s dev %s nodad", address, device))
	// Even so, it joins the group on which neighbours ask for it in the background.
	group := netip.MustParseAddr("ff02::1:ff00:0").As16()
	copy(group[13:], address.Addr().AsSlice()[13:])
	Eventually(n.t, func() error {
		if !slices.Contains(strings.Fields(n.IP("-6 maddress show dev "+device)), netip.AddrFrom16(group).String()) {
			return fmt.Errorf("%s does not answer its neighbours", address)
		}
		return nil
	})
}
