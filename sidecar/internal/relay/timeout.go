package relay

import (
	"math"
	"time"

	"golang.org/x/sys/unix"

	"github.com/loopcar/loopcar/sidecar/health"
)

const (
	never = moment(math.MaxInt64)
	// checkPeriod is how often a connection is sampled while it has traffic. An idle one has no timer at all.
	checkPeriod = 2 * time.Second
	// Checks fall on a grid of checkGrain, so that one wake-up of the loop serves many.
	checkGrain = 250 * time.Millisecond
	// minPoll is the first wait for a socket to empty, of which the kernel gives no notice.
	minPoll = 2 * time.Millisecond

	// refreshWait is how long a connection waits for a lookup when it has an older answer to fall back on.
	refreshWait = time.Second

	// abandonedAfter is how long a drain waits on a silent connection that the app has
	// finished with. The app has most likely exited, as a Job's does, with it open.
	abandonedAfter = time.Second

	// A peer has vanished if it has acknowledged nothing for vanishedAfter, through
	// vanishedTries retransmissions or probes. The kernel would take 15 minutes.
	// TCP_USER_TIMEOUT is no use, since it also ends a live peer that is not reading.
	vanishedAfter = 60 * time.Second
	vanishedTries = 3
)

// arm makes sure that the session's one alarm rings by its next deadline. An
// alarm that is too early is left, so traffic never has to move it.
func (s *session) arm() {
	if !s.isOpen(client) && !s.isOpen(server) {
		return
	}
	now := s.now()
	deadline, _ := s.timeout()
	next := min(deadline, s.nextCheck(now))
	switch {
	case next == never, s.alarm != nil && s.alarmAt <= next:
	case s.alarm == nil:
		s.alarm, s.alarmAt = s.conn().After(next-now, s.ring), next
	default:
		s.alarmAt = next
		s.alarm.Reset(next - now)
	}
}

func (s *session) disarm() {
	if s.alarm != nil {
		s.alarm.Stop()
		s.alarm = nil
	}
}

// timeout returns when the present phase has lasted too long and, from relaying on, what that is called.
func (s *session) timeout() (moment, outcome) {
	settings := s.relay.settings.Load()
	limits := &settings.Connections
	switch s.phase {
	case readingHeader:
		return s.active + time.Duration(limits.ConnectTimeout), connectFailed
	case resolving:
		if s.flow.Server.IsValid() {
			return s.active + min(time.Duration(limits.ConnectTimeout), refreshWait), connectFailed
		}
		return s.active + time.Duration(limits.ConnectTimeout), connectFailed
	case queued:
		return s.active + settings.PendingTimeout, connectFailed
	case connecting:
		// An address that does not answer leaves time for the name's others.
		return s.active + time.Duration(limits.ConnectTimeout)/time.Duration(1+len(s.setup.untried)), connectFailed
	default:
	}
	idle, halfClose := time.Duration(limits.IdleTimeout), time.Duration(limits.HalfCloseTimeout)
	switch {
	case s.abandoned():
		return s.active + abandonedAfter, shutDown
	case halfClose > 0 && (s.ended[client] || s.ended[server]) && (idle == 0 || halfClose <= idle):
		return s.active + halfClose, halfCloseTimeout
	case idle > 0:
		return s.active + idle, idleTimeout
	default:
		return never, finished
	}
}

func (s *session) abandoned() bool {
	peer := s.remote()
	return s.relay.draining.Load() && s.phase == relaying && s.inPod && s.ended[peer.other()] && s.isOpen(peer) && s.conns[peer].Buffered() == 0
}

func (s *session) nextCheck(now moment) moment {
	switch {
	case s.phase >= finishing:
		return now + min(max((now-s.active)/2, minPoll), checkPeriod)
	case s.phase == connecting:
		return checkAfter(now) // saves moving the alarm once it connects
	case s.phase == relaying && (s.active >= s.checked || s.inFlight):
		return checkAfter(s.checked)
	default:
		return never
	}
}

func checkAfter(last moment) moment { return (last + checkPeriod).Truncate(checkGrain) }

func (s *session) ring() {
	s.alarm = nil
	if s.phase >= relaying {
		s.check()
	}
	deadline, why := s.timeout()
	switch expired := s.now() >= deadline; {
	case !s.isOpen(client) && !s.isOpen(server):
	case s.phase == resetting && s.isOpen(client):
		s.reset(client)
	case s.phase == resetting:
		s.reset(server)
	case s.phase == finishing && s.finish(), !expired:
	case s.phase == readingHeader:
		s.refuse(health.RefusedProxyHeader)
	case s.phase == queued:
		if s.relay.Admission.Withdraw(&s.ticket) {
			s.refuse(health.RefusedPendingTimeout)
		}
		return // or its verdict is on the way
	case s.phase == resolving:
		s.stopWaiting()
	case s.phase == connecting:
		s.conns[server].Abort()
		return
	case s.abandoned():
		// The peer has had the app's whole stream, so only the app's side is cut.
		s.conclude(why)
		s.conns[s.remote()].Close()
		s.conns[s.remote().other()].Abort()
	default:
		s.abort(why)
	}
	s.arm()
}

// check asks the kernel what the handlers cannot see.
func (s *session) check() {
	now, busy := s.now(), s.active >= s.checked
	s.checked, s.inFlight = now, false
	deadline, _ := s.timeout()
	for _, which := range [...]side{client, server} {
		// The leg within the pod cannot vanish, so it matters only to a timeout.
		if which != s.remote() && s.inPod && deadline == never {
			continue
		}
		info, ok := s.info(which)
		if !ok {
			continue
		}
		pending := info.Unacked > 0 || info.Notsent_bytes > 0
		s.inFlight = s.inFlight || pending
		if which == s.remote() && (busy || pending) && s.phase == relaying {
			s.record(&info)
		}
		// A slow reader that is working through the send buffer is not silent.
		if s.phase != resetting && info.Retransmits == 0 && info.Bytes_sent > 0 {
			s.active = max(s.active, now-milliseconds(info.Last_data_sent)-clockSlack)
		}
		if pending && max(info.Retransmits, info.Probes) >= vanishedTries && milliseconds(info.Last_ack_recv) >= vanishedAfter {
			s.abort(peerTimeout)
		}
	}
}

// clockSlack is a tick of the kernel's coarsest clock.
const clockSlack = 10 * time.Millisecond

func milliseconds(n uint32) time.Duration { return time.Duration(n) * time.Millisecond }

func roundTrip(info *unix.TCPInfo) time.Duration { return time.Duration(info.Rtt) * time.Microsecond }

func (s *session) info(which side) (info unix.TCPInfo, ok bool) {
	if !s.isOpen(which) {
		return info, false
	}
	info, err := s.conns[which].Socket().Info()
	return info, err == nil
}

// sample records the network's part in the connection as it ends.
func (s *session) sample() {
	if info, ok := s.info(s.remote()); ok {
		s.record(&info)
		s.inFlight = info.Notsent_bytes > 0
	}
}

func (s *session) record(info *unix.TCPInfo) {
	s.port.Retransmits.Add(uint64(info.Total_retrans - s.retransmits))
	s.retransmits = info.Total_retrans
	if rtt := roundTrip(info); rtt > 0 {
		s.port.RoundTrip.Observe(rtt)
		if s.destination != nil {
			s.destination.RoundTrip.Store(int64(rtt))
		}
	}
}

// shrinkIfIdle gives wide windows back while others need them.
func (s *session) shrinkIfIdle() {
	if pool := &s.relay.Windows; s.phase == relaying && pool.Scarce() && s.now()-s.active >= checkPeriod {
		s.windows[client].Shrink(pool, s.conns[client], s.conns[server])
		s.windows[server].Shrink(pool, s.conns[server], s.conns[client])
	}
}
