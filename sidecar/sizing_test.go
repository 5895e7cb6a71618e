package sidecar

import (
	"io"
	"net"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/loopcar/loopcar/eventloop"
	"github.com/loopcar/loopcar/internal/test/program"
	"github.com/loopcar/loopcar/sidecar/config"
	"github.com/loopcar/loopcar/sidecar/health"
	"github.com/loopcar/loopcar/sidecar/internal/budget"
)

func TestEveryLoopSettingReachesTheLoops(t *testing.T) {
	cfg, _, err := config.Parse([]byte(`
threads: {boss: 2}
loop: {rebuildThreshold: 0, ioRatio: 70, stallThreshold: 3s}
queues: {maxPendingTasks: 99, rejection: Reject, writeBuffer: {low: 2Ki, high: 5Ki}}`))
	if err != nil {
		t.Fatal(err)
	}
	want := eventloop.Options{
		Workers: 3, Bosses: 2, RebuildThreshold: eventloop.Off, IORatio: 70, StallThreshold: 3 * time.Second,
		MaxPendingTasks: 99, Rejection: eventloop.Refuse, LowWater: 2048, HighWater: 5120, MaxBufferedBytes: 1 << 20,
	}
	got := new(sidecar).loopOptions(cfg, 3, budget.Plan{BufferedBytes: 1 << 20})
	if diff := cmp.Diff(want, got, cmpopts.IgnoreFields(want, "Chooser", "Hold", "QuietPeriod", "ShutdownTimeout", "Logger")); diff != "" {
		t.Error(diff)
	}
}

func TestBufferedBytesKeepToTheirBoundAndStarveNobody(t *testing.T) {
	const bound, stalled, length = 512 << 10, 8, 32 << 20
	r := newRig(t)
	flood := program.Serve(t, func(c net.Conn) error {
		defer c.Close()
		_, err := c.Write(make([]byte, length))
		return err
	})
	floodPort := program.FreePort(t)
	r.start("queues: {maxBufferedBytes: 512Ki}\ntraffic: {routes: [ROUTE, " + route("flood", "127.0.0.1", floodPort, "", flood) + "]}")
	within := func(h health.Report) bool {
		if h.BufferedBytes > bound {
			t.Fatalf("%d bytes are buffered", h.BufferedBytes)
		}
		return true
	}
	var conns []net.Conn
	for range stalled {
		conns = append(conns, r.dial("127.0.0.1", floodPort))
	}
	r.await("a backlog", func(h health.Report) bool { return within(h) && h.Connections.Active == stalled && h.BufferedBytes > 0 })
	r.echoes(r.dial("127.0.0.1", r.port))
	for _, c := range conns {
		if n, err := io.Copy(io.Discard, c); n != length || err != nil {
			t.Fatalf("read %d bytes, %v", n, err)
		}
		r.await("the bound", within)
	}
	r.await("no backlog", func(h health.Report) bool { return h.BufferedBytes == 0 })
}
