package capture

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/loopcar/loopcar/sidecar/config"
)

const (
	// keepTable outlives the process, so that its last resets are still translated and routed.
	keepTable = "loopcar"
	// divertTable is owned by the netlink socket, and so dies with the process.
	divertTable = "loopcar_divert"
)

// Netfilter's customary hook priorities.
const (
	priorityRaw    = -300
	priorityMangle = -150
	priorityDNAT   = -100
	prioritySNAT   = 100
)

// Conntrack's patience with a flow, in seconds.
const (
	// A flow keeps its NAT, even for a new SYN, until it is forgotten. One that
	// leads to a dead sidecar should be gone when the client sends its SYN again.
	staleTimeout = 1
	// A half-closed flow must outlast the 120 s between probes of a full window.
	closingTimeout = 300
)

var linkLocal = netip.MustParsePrefix("fe80::/10")

// ruleset is everything that decides the rules of one family.
type ruleset struct {
	Rules
	network
	family family
	kernel kernel
}

// messages replaces the rules but keeps the tables, chains and objects, which
// open connections depend on. Only chains of type nat may hold many rules:
// they see a connection's first packet alone.
func (s ruleset) messages() []netlink.Message {
	keep := table{s.family, keepTable}
	batch := keep.reset(0)
	if s.kernel.timeouts {
		batch = append(batch,
			keep.timeouts("diverted", tcpSynSent.after(staleTimeout), tcpClose.after(staleTimeout),
				tcpFinWait.after(closingTimeout), tcpCloseWait.after(closingTimeout), tcpLastAck.after(closingTimeout)),
			keep.timeouts("onward", tcpClose.after(staleTimeout),
				tcpFinWait.after(closingTimeout), tcpCloseWait.after(closingTimeout), tcpLastAck.after(closingTimeout)))
	}
	batch = append(batch, keep.chains(s.separate(), s.replies(), s.onward(), s.restore(),
		s.expire("expire_inbound", unix.NF_INET_LOCAL_IN, config.InboundPort),
		s.expire("expire_outbound", unix.NF_INET_POST_ROUTING, config.OutboundPort))...)

	divert := table{s.family, divertTable}
	if s.kernel.owner {
		batch = append(batch, divert.reset(tableOwned)...)
	}
	if s.Block {
		divert = keep
	}
	if s.Inbound {
		batch = append(batch, divert.chains(s.inbound())...)
	}
	if s.Outbound {
		batch = append(batch, divert.chains(s.outbound())...)
	}
	return batch
}

// separate runs before conntrack. An onward leg repeats the tuple of another
// flow, and a zone on its original direction keeps the two apart.
func (s ruleset) separate() chain {
	c := chain{name: "separate", kind: "filter", hook: unix.NF_INET_LOCAL_OUT, priority: priorityRaw}
	c.add("the leg to the app", markIs(markToApp), setOriginalZone(1))
	c.add("the leg to the world", markIs(markToWorld), setOriginalZone(2))
	if !s.Block {
		// The client's next SYN then finds the stale flow gone, and the app.
		for _, port := range []uint16{config.InboundPort, config.OutboundPort} {
			c.add("a dead sidecar does not refuse", isTCP(), portIs(sourcePort, port), isRefusal(), drop())
		}
	}
	return c
}

// replies brings the app's packets back to the sidecar, by way of routeTable.
func (s ruleset) replies() chain {
	c := chain{name: "replies", kind: "route", hook: unix.NF_INET_LOCAL_OUT, priority: priorityMangle}
	c.add("the app answers the sidecar", flowMarkIs(markToApp), markIsNot(markToApp), setMark(markFromApp))
	return c
}

// onward sets up the flows that the sidecar dials.
func (s ruleset) onward() chain {
	c := chain{name: "onward", kind: "nat", hook: unix.NF_INET_LOCAL_OUT, priority: priorityDNAT - 1}
	var timeouts expression
	if s.kernel.timeouts {
		timeouts = setTimeouts("onward")
	}
	c.add("remember the leg to the app", markIs(markToApp), isTCP(), timeouts, setFlowMark(markToApp))
	c.add("the leg to the world", markIs(markToWorld), isTCP(), timeouts)
	return c
}

// restore gives a leg that left from an alias the address that it stands for.
func (s ruleset) restore() chain {
	c := chain{name: "restore", kind: "nat", hook: unix.NF_INET_POST_ROUTING, priority: prioritySNAT - 2}
	for _, alias := range slices.SortedFunc(maps.Keys(s.aliases), netip.Addr.Compare) {
		if s.family.synthetic.Contains(alias) {
			c.add("the app's address", addressIn(s.family.source, netip.PrefixFrom(alias, alias.BitLen())), setSource(s.aliases[alias]))
		}
	}
	return c
}

// expire gives the flows that were diverted to port their timeouts.
func (s ruleset) expire(name string, hook uint32, port uint16) chain {
	c := chain{name: name, kind: "nat", hook: hook, priority: prioritySNAT - 1}
	if s.kernel.timeouts {
		c.add("forget stale flows soon", isTCP(), portIs(destinationPort, port), setTimeouts("diverted"))
	}
	return c
}

func (s ruleset) inbound() chain {
	c := chain{name: "inbound", kind: "nat", hook: unix.NF_INET_PRE_ROUTING, priority: priorityDNAT}
	s.exclude(&c, s.InboundExcludePorts)
	listening := socketListens()
	if !s.kernel.nftSocket {
		listening = xtSocketListens()
	}
	// Replies are routed before their source is restored, so rules that route by source need the true address.
	target := redirectPort(s.family, config.InboundPort)
	if !s.sourceRouted {
		target = s.redirect(config.InboundPort, portsWord(s.family))
	}
	// A port on which nothing listens is left to refuse for itself.
	c.add("divert", notLoopback(unix.NFT_META_IIF), isTCP(), isSYN(), listening, target)
	return c
}

func (s ruleset) outbound() chain {
	c := chain{name: "outbound", kind: "nat", hook: unix.NF_INET_LOCAL_OUT, priority: priorityDNAT}
	c.add("the sidecar's own", markIs(markToWorld), accept())
	c.add("the sidecar's own", markIs(markRoute), accept())
	s.exclude(&c, s.OutboundExcludePorts)
	for _, prefix := range s.OutboundExcludeCIDRs {
		if prefix.IsValid() && familyOf(prefix.Addr()).id == s.family.id {
			c.add("excluded", addressIn(s.family.destination, prefix), accept())
		}
	}
	c.add("divert", notLoopback(unix.NFT_META_OIF), isTCP(), isSYN(), s.redirect(config.OutboundPort, nil))
	return c
}

func (s ruleset) exclude(c *chain, ports []uint16) {
	if s.family.id == unix.AF_INET6 {
		// Such an address means nothing without its interface, which is lost on the way.
		c.add("link-local", addressIn(s.family.source, linkLocal), accept())
		c.add("link-local", addressIn(s.family.destination, linkLocal), accept())
	}
	for _, port := range append([]uint16{config.InboundPort, config.OutboundPort}, ports...) {
		c.add("excluded", isTCP(), portIs(destinationPort, port), accept())
	}
}

// redirect sends a connection to port on a synthetic address that is a hash of
// its destination address and port. Each destination thus has a tuple space of
// its own on the one listener. If they shared one, a client port that is free
// for one destination would meet TIME_WAIT left by another, and stall or be
// renumbered. A kernel without the hash uses the end of the address, or what
// instead puts there.
func (s ruleset) redirect(port uint16, instead expression) expression {
	if s.kernel.hash {
		instead = hashWord(s.family)
	}
	return redirectInto(s.family, instead, port)
}
