package capture

import (
	"errors"
	"fmt"
	"slices"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

const probeTable = "loopcar_probe"

// kernel says which of the parts that node kernels are known to leave out are present.
type kernel struct {
	owner, nftSocket, xtSocket, hash, timeouts, ipv6 bool
}

var completeKernel = kernel{owner: true, nftSocket: true, xtSocket: true, hash: true, timeouts: true, ipv6: true}

// probe tries each part in a transaction that is rolled back. It fails if a
// part is missing that nothing can stand in for.
func (c *Capture) probe() (kernel, error) {
	v4, v6 := table{ipv4, probeTable}, table{ipv6, probeTable}
	try := func(t table, e expression, objects ...netlink.Message) error {
		ch := chain{name: "probe", kind: "nat", hook: unix.NF_INET_PRE_ROUTING, priority: priorityDNAT}
		ch.add("probe", e)
		return c.send(slices.Concat(t.reset(0), objects, t.chains(ch)), false)
	}
	if err := try(v4, redirectPort(ipv4, 1)); err != nil {
		return kernel{}, fmt.Errorf("the kernel lacks NAT for nf_tables (nft_nat, nft_chain_nat): %w", err)
	}
	if err := try(v4, setOriginalZone(1)); err != nil {
		return kernel{}, fmt.Errorf("the kernel lacks conntrack zones (nft_ct, CONFIG_NF_CONNTRACK_ZONES): %w", err)
	}
	return kernel{
		owner:     c.send(v4.reset(tableOwned), false) == nil,
		nftSocket: try(v4, socketListens()) == nil,
		xtSocket:  try(v4, xtSocketListens()) == nil,
		hash:      try(v4, redirectInto(ipv4, hashWord(ipv4), 1)) == nil,
		timeouts:  try(v4, setTimeouts("probe"), v4.timeouts("probe", tcpClose.after(1))) == nil,
		ipv6:      try(v6, redirectPort(ipv6, 1)) == nil,
	}, nil
}

// supports refuses the rules whose promises this kernel could not keep.
func (k kernel) supports(r Rules) error {
	if !k.owner && !r.Block && (r.Inbound || r.Outbound) {
		return errors.New("the kernel lacks owned nf_tables tables (Linux 5.12), without which a dead sidecar " +
			"cannot be bypassed: use onSidecarFailure Block or a newer kernel")
	}
	if r.Inbound && !k.nftSocket && !k.xtSocket {
		return errors.New("the kernel lacks both nft_socket and xt_socket, without which closed ports would look open: " +
			"load one of them on the node, or disable inbound capture")
	}
	return nil
}

func (k kernel) families(net network) []family {
	if k.ipv6 && net.ipv6 {
		return []family{ipv4, ipv6}
	}
	return []family{ipv4}
}

// shortfalls leaves out the missing parts for which there is a full equivalent.
func (k kernel) shortfalls(net network) []string {
	var list []string
	if !k.hash {
		list = append(list, "nft_hash is missing: a busy app that dials several ports of one address may see connects stall for a second")
	}
	if !k.timeouts {
		list = append(list, "CONFIG_NF_CONNTRACK_TIMEOUT is missing: a connect that meets the sidecar's death may stall until it is back")
	}
	if net.ipv6Err != nil {
		list = append(list, fmt.Sprintf("IPv6 is not captured: %v", net.ipv6Err))
	} else if net.ipv6 && !k.ipv6 {
		list = append(list, "NAT for IPv6 (CONFIG_NF_TABLES_IPV6) is missing: IPv6 is not captured")
	}
	return list
}
