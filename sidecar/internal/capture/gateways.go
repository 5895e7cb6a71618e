package capture

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// Gateways returns the next hops of the namespace's default routes, which is
// where the kubelet's probes come from on many networks. It needs no capability.
func Gateways() ([]netip.Addr, error) {
	conn, err := netlink.Dial(unix.NETLINK_ROUTE, nil)
	if err != nil {
		return nil, fmt.Errorf("listing routes: %w", err)
	}
	defer conn.Close()
	routes, err := dump(conn, unix.RTM_GETROUTE)
	if err != nil {
		return nil, fmt.Errorf("listing routes: %w", err)
	}
	var gateways []netip.Addr
	for _, route := range routes {
		if route.Data[rtmDestinationBits] != 0 {
			continue
		}
		if gateways, err = appendNextHops(gateways, route.Data[unix.SizeofRtMsg:]); err != nil {
			return nil, fmt.Errorf("reading a default route: %w", err)
		}
	}
	slices.SortFunc(gateways, netip.Addr.Compare)
	return slices.Compact(gateways), nil
}

func appendNextHops(list []netip.Addr, data []byte) ([]netip.Addr, error) {
	attrs, err := netlink.UnmarshalAttributes(data)
	if err != nil {
		return nil, err
	}
	for _, a := range attrs {
		switch a.Type {
		case unix.RTA_GATEWAY:
			list = appendAddress(list, a.Data)
		case unix.RTA_VIA: // A gateway of the other family, after two bytes that name it.
			list = appendAddress(list, a.Data[2:])
		case unix.RTA_MULTIPATH:
			for hops := a.Data; len(hops) >= unix.SizeofRtNexthop; {
				size := binary.NativeEndian.Uint16(hops)
				if list, err = appendNextHops(list, hops[unix.SizeofRtNexthop:size]); err != nil {
					return nil, err
				}
				hops = hops[size:]
			}
		}
	}
	return list, nil
}

func appendAddress(list []netip.Addr, raw []byte) []netip.Addr {
	if addr, ok := netip.AddrFromSlice(raw); ok {
		return append(list, addr)
	}
	return list
}
