package admin

import (
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync"
)

// maxConnections is how many connections, and so descriptors, the endpoint keeps.
const maxConnections = 32

// seats bounds the connections. A newcomer always gets a seat, since it may be
// a probe. The peer that holds the most seats gives one up: an idle one if it
// has any, and that which has gone longest without a change.
type seats struct {
	mu    sync.Mutex
	taken []seat // least recently changed first
}

type seat struct {
	conn net.Conn
	peer netip.Addr
	busy bool
}

func (s *seats) track(conn net.Conn, state http.ConnState) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if state == http.StateNew {
		if len(s.taken) == maxConnections {
			_ = s.vacate(s.victim()).conn.Close()
		}
		s.taken = append(s.taken, seat{conn: conn, peer: addressOf(conn.RemoteAddr().String())})
		return
	}
	i := slices.IndexFunc(s.taken, func(t seat) bool { return t.conn == conn })
	if i < 0 {
		return
	}
	if t := s.vacate(i); state == http.StateActive || state == http.StateIdle {
		t.busy = state == http.StateActive
		s.taken = append(s.taken, t)
	}
}

func (s *seats) vacate(i int) seat {
	t := s.taken[i]
	s.taken = slices.Delete(s.taken, i, i+1)
	return t
}

func (s *seats) victim() int {
	held := make(map[netip.Addr]int, maxConnections)
	for _, t := range s.taken {
		held[t.peer]++
	}
	victim := 0
	for i, t := range s.taken {
		v := s.taken[victim]
		if held[t.peer] > held[v.peer] || held[t.peer] == held[v.peer] && v.busy && !t.busy {
			victim = i
		}
	}
	return victim
}
