package resolve

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

// A zone is a name server that takes a tenth of a second.
type zone struct {
	addr    string // empty fails
	lookups int
}

func (z *zone) name() *Name {
	n := New("db", func(work func(context.Context)) error {
		go work(context.Background())
		return nil
	})
	n.lookup = func(context.Context, string, string) ([]netip.Addr, error) {
		time.Sleep(100 * time.Millisecond)
		z.lookups++
		if z.addr == "" {
			return nil, errors.New("no such host")
		}
		return []netip.Addr{netip.MustParseAddr(z.addr)}, nil
	}
	return n
}

func expect(t *testing.T, n *Name, wantWait bool, want ...string) {
	t.Helper()
	later := make(chan []netip.Addr, 1)
	addrs, withdraw := n.Get(func() func([]netip.Addr) { return func(addrs []netip.Addr) { later <- addrs } })
	ok := withdraw == nil
	if !ok {
		addrs = <-later
	}
	if ok == wantWait || !slices.EqualFunc(addrs, want, func(a netip.Addr, s string) bool { return a.String() == s }) {
		t.Fatalf("got %v, waiting: %v; want %v, waiting: %v", addrs, !ok, want, wantWait)
	}
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func TestANameIsFollowedAsItChanges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		z := &zone{addr: "::ffff:192.0.2.1"}
		n := z.name()
		expect(t, n, true, "192.0.2.1")
		expect(t, n, false, "192.0.2.1")

		z.addr = "192.0.2.2"
		pass(refreshAfter)
		expect(t, n, false, "192.0.2.1") // in use, so nobody waits for the refresh
		pass(refreshAfter / 2)
		expect(t, n, false, "192.0.2.2")

		z.addr = "192.0.2.3"
		pass(time.Hour)
		expect(t, n, true, "192.0.2.3") // never an hour-old answer
		if z.lookups != 3 {
			t.Errorf("%d lookups, want 3", z.lookups)
		}
	})
}

func TestAWaiterThatLeavesIsForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := (&zone{addr: "192.0.2.1"}).name()
		_, withdraw := n.Get(func() func([]netip.Addr) { return func([]netip.Addr) { t.Error("it was called") } })
		withdraw()
		expect(t, n, true, "192.0.2.1")
	})
}

func TestAnOutageKeepsTheLastAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		z := &zone{}
		n := z.name()
		expect(t, n, true)
		expect(t, n, false)

		z.addr = "192.0.2.1"
		pass(refreshAfter)
		expect(t, n, true, "192.0.2.1")

		z.addr = ""
		pass(time.Minute)
		expect(t, n, true, "192.0.2.1")
		pass(time.Minute)
		expect(t, n, false, "192.0.2.1")
		pass(time.Second)
		if _, err := n.Last(); err == nil {
			t.Error("the failure is not reported")
		}
	})
}
