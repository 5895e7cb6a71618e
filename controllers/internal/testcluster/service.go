package testcluster

import (
	"io"
	"net"
	"net/netip"
	"slices"
	"sync"
	"testing"
)

// service stands in for kube-proxy: it hands each new connection to the next ready replica.
type service struct {
	listener net.Listener

	mu        sync.Mutex
	endpoints []string
	next      int
}

func startService(t testing.TB) *service {
	s := &service{listener: listen(t)}
	go func() {
		for {
			conn, err := s.listener.Accept()
			if err != nil {
				return
			}
			go s.relay(conn)
		}
	}()
	return s
}

func (s *service) relay(client net.Conn) {
	defer func() { _ = client.Close() }()
	s.mu.Lock()
	endpoints := s.endpoints
	s.next++
	turn := s.next
	s.mu.Unlock()
	if len(endpoints) == 0 {
		return
	}
	server, err := net.Dial("tcp", endpoints[turn%len(endpoints)])
	if err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(server, client)
		_ = server.Close()
	}()
	_, _ = io.Copy(client, server)
}

func (s *service) set(endpoint string, ready bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.endpoints = slices.DeleteFunc(slices.Clone(s.endpoints), func(e string) bool { return e == endpoint })
	if ready {
		s.endpoints = append(s.endpoints, endpoint)
	}
}

func (s *service) port() int32 { return portOf(s.listener) }

func listen(t testing.TB) net.Listener {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	Check(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

func portOf(listener net.Listener) int32 {
	return int32(netip.MustParseAddrPort(listener.Addr().String()).Port())
}
