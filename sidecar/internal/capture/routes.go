package capture

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/loopcar/loopcar/sidecar/config"
)

const (
	// routeTable delivers everything locally. The low numbers belong to CNI plugins.
	routeTable = config.InboundPort
	// rulePriority comes straight after the local table, before any rule of theirs.
	rulePriority = 1
	// metricBase keeps clear of 0, which IPv6 reads as 1024.
	metricBase = 2000
)

// Offsets in struct rtmsg, which struct fib_rule_hdr shares.
const (
	rtmFamily = iota
	rtmDestinationBits
	rtmSourceBits
	_ // tos
	_ // table
	rtmProtocol
	rtmScope
	rtmType
)

// network is what the namespace's settings mean for the rules and the sockets.
type network struct {
	// ipv6 is whether IPv6 is routed for capture. If it is enabled but could not be, ipv6Err says why.
	ipv6    bool
	ipv6Err error
	// sourceRouted is whether some rule chooses a route by source address, as in a pod with several networks.
	sourceRouted bool
	// aliases is empty if sourceRouted, since an alias would choose the wrong route.
	aliases aliases
	// sharedPorts can be had without binding them.
	sharedPorts portRange
}

// installRoutes adds what is missing of the routes that the rules rely on. They
// divert nothing by themselves and are never removed, since the last packets of
// a dead sidecar need them.
func installRoutes() (network, error) {
	conn, err := netlink.Dial(unix.NETLINK_ROUTE, nil)
	if err != nil {
		return network{}, err
	}
	defer conn.Close()
	links, err := net.Interfaces()
	if err != nil {
		return network{}, err
	}
	if err := routeFamily(conn, ipv4, links); err != nil {
		return network{}, err
	}
	n := network{sharedPorts: shareablePorts()}
	err = routeFamily(conn, ipv6, links)
	n.ipv6 = err == nil
	// EACCES is how a namespace with disable_ipv6 refuses a route.
	if !errors.Is(err, unix.EACCES) && hasIPv6() {
		n.ipv6Err = err
	}
	rules, err := dump(conn, unix.RTM_GETRULE)
	n.sourceRouted = slices.ContainsFunc(rules, func(m netlink.Message) bool { return m.Data[rtmSourceBits] != 0 })
	if err == nil && !n.sourceRouted {
		n.aliases, err = localAliases()
	}
	return n, err
}

func routeFamily(conn *netlink.Conn, f family, links []net.Interface) error {
	everything := netip.PrefixFrom(f.synthetic.Addr(), 0).Masked()
	for _, link := range links {
		// A socket that is bound to a device uses only that device's routes.
		index := uint32(link.Index)
		err := errors.Join(
			addLocalRoute(conn, f.synthetic, unix.RT_TABLE_LOCAL, index),
			addLocalRoute(conn, everything, routeTable, index))
		// The other devices may be down, or without this family.
		if err != nil && index == loopbackIndex {
			return fmt.Errorf("adding a local route: %w", err)
		}
	}
	header := [unix.SizeofRtMsg]byte{rtmFamily: f.id, rtmType: unix.FR_ACT_TO_TBL}
	err := create(conn, unix.RTM_NEWRULE, header, attribute(unix.FRA_PRIORITY, native32(rulePriority)),
		attribute(unix.FRA_FWMARK, native32(markFromApp)), attribute(unix.FRA_TABLE, native32(routeTable)))
	if err != nil {
		return fmt.Errorf("adding a routing rule (needs CONFIG_IP_MULTIPLE_TABLES or its IPv6 twin): %w", err)
	}
	return nil
}

func addLocalRoute(conn *netlink.Conn, to netip.Prefix, table, link uint32) error {
	header := [unix.SizeofRtMsg]byte{
		rtmFamily: familyOf(to.Addr()).id, rtmDestinationBits: byte(to.Bits()),
		rtmProtocol: unix.RTPROT_STATIC, rtmScope: unix.RT_SCOPE_HOST, rtmType: unix.RTN_LOCAL,
	}
	return create(conn, unix.RTM_NEWROUTE, header,
		attribute(unix.RTA_DST, to.Addr().AsSlice()), attribute(unix.RTA_TABLE, native32(table)),
		attribute(unix.RTA_OIF, native32(link)), attribute(unix.RTA_PRIORITY, native32(metricBase+link)))
}

// create adds a route or a rule unless it exists.
func create(conn *netlink.Conn, kind netlink.HeaderType, header [unix.SizeofRtMsg]byte, attrs ...netlink.Attribute) error {
	_, err := conn.Execute(netlink.Message{
		Header: netlink.Header{Type: kind, Flags: netlink.Request | netlink.Acknowledge | netlink.Create | netlink.Excl},
		Data:   append(header[:], marshal(attrs)...),
	})
	if errors.Is(err, unix.EEXIST) {
		return nil
	}
	return err
}

// dump lists the routes or the rules of every family.
func dump(conn *netlink.Conn, kind netlink.HeaderType) ([]netlink.Message, error) {
	list, err := conn.Execute(netlink.Message{
		Header: netlink.Header{Type: kind, Flags: netlink.Request | netlink.Dump},
		Data:   make([]byte, unix.SizeofRtMsg),
	})
	return slices.DeleteFunc(list, func(m netlink.Message) bool { return len(m.Data) < unix.SizeofRtMsg }), err
}
