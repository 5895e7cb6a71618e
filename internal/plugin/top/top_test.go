package top

import (
	"encoding/json"
	"flag"
	"math"
	"net/netip"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/loopcar/loopcar/internal/plugin/screen"
	"github.com/loopcar/loopcar/sidecar/health"
)

var update = flag.Bool("update", false, "rewrite the golden files")

func golden(t *testing.T, name, got string) {
	t.Helper()
	path := filepath.Join("testdata", name)
	if *update {
		os.WriteFile(path, []byte(got), 0o644)
	}
	want, _ := os.ReadFile(path)
	if diff := cmp.Diff(string(want), got); diff != "" {
		t.Errorf("%s (-want +got; -update rewrites it):\n%s", path, diff)
	}
}

// times has 100 samples for each second, all in the bucket that ends at 10^bucket ms.
func times(second uint64, bucket int) health.Histogram {
	h := health.Histogram{BoundsSeconds: []float64{0.001, 0.01, 0.1, 1}, Counts: make([]uint64, 5)}
	h.Counts[bucket] = 100 * second
	return h
}

var (
	database = netip.MustParseAddrPort("10.96.0.7:5432")
	services = map[netip.Addr]string{database.Addr(): "shop/db"}
)

// steady is a web server that is slow by itself, so many seconds after its start.
func steady(second uint64) Reading {
	return Reading{
		At: time.Unix(int64(second), 0),
		Report: health.Report{
			Version: "v1.0.0", Revision: "abc", Healthy: true, BufferedBytes: 3 << 10, Connections: health.Connections{Limit: 9000},
			Loops: []health.Loop{
				{Role: health.Worker, Connections: 30, UtilizationPercent: 12, LagP99Seconds: 0.00008},
				{Role: health.Worker, Index: 1, Connections: 14, UtilizationPercent: 41, LagP99Seconds: 0.0002, PendingTasks: 2},
			},
		},
		Ports: []health.Port{
			{Direction: health.Inbound, Port: 8080, Open: 40, Opened: 25 * second, RequestBytes: second << 10, ResponseBytes: second << 20,
				Refused: map[health.RefusalReason]uint64{health.RefusedClientLimit: 7}, RoundTrip: times(second, 0), FirstByte: times(second, 2)},
			{Direction: health.Outbound},
			{Direction: health.Outbound, Port: 5432, Open: 4, RequestBytes: 300 * second, RoundTrip: times(1, 0), FirstByte: times(second, 1)},
		},
		Destinations: []health.Destination{
			{Address: netip.MustParseAddrPort("[fd00::1]:443"), Opened: second / 2},
			{Address: database, Open: 4, RequestBytes: 300 * second, RoundTripSeconds: 0.0004, FirstByteSeconds: 0.005},
		},
	}
}

func measured(change func(*Reading)) *Figures {
	now := steady(12)
	change(&now)
	return Measure(steady(10), now, services)
}

func unchanged(*Reading) {}

func limited(r *Reading) { r.Ports[0].Pending, r.Ports[0].Refused[health.RefusedPortLimit] = 120, 50 }

func stalled(r *Reading) {
	r.Report.Healthy, r.Report.Loops[1].Stalled, r.Report.Loops[1].UtilizationPercent = false, true, 100
	r.Report.Problems = []health.Problem{{Reason: health.UnknownConfigField, Message: "\x1b[2Jtls"}, {Reason: health.LoopStalled, Message: "worker 1 is stuck"}}
}

func TestVerdicts(t *testing.T) {
	for want, change := range map[Verdict]func(*Reading){
		{App, "inbound port 8080: first byte 99ms, round trip 990µs, loop lag 200µs (p99)"}: unchanged,
		{Loops, "the sidecar reports LoopStalled"}:                                          func(r *Reading) { limited(r); stalled(r) },
		{Limits, "on inbound port 8080, 120 connections wait and 25 a second are refused"}:  limited,
		{Dependency, "outbound port 5432 (shop/db): first byte 99ms, round trip 990µs, loop lag 200µs (p99)"}: func(r *Reading) {
			r.Ports[2].FirstByte = times(1, 2)
		},
		{Network, "outbound port 5432 (shop/db): first byte 99ms, round trip 99ms, loop lag 200µs (p99)"}: func(r *Reading) {
			r.Ports[2].FirstByte, r.Ports[2].RoundTrip = times(1, 2), times(1, 2)
		},
		{Network, "inbound port 8080: first byte 99ms, round trip 991ms, loop lag 200µs (p99)"}: func(r *Reading) { r.Ports[0].RoundTrip = times(1, 3) },
		{Loops, "inbound port 8080: first byte 99ms, round trip 990µs, loop lag 300ms (p99)"}:   func(r *Reading) { r.Report.Loops[0].LagP99Seconds = 0.3 },
		{App, "on inbound port 8080, 3 connects a second fail"}: func(r *Reading) {
			r.Ports[0].ConnectErrors = map[health.ConnectError]uint64{health.ConnectRefused: 6}
		},
		{None, "no request has been answered yet"}: func(r *Reading) { r.Ports = nil },
	} {
		if got := measured(change).Verdict; got != want {
			t.Errorf("got %v, want %v", got, want)
		}
	}
}

func TestRatesNeedTwoReadingsOfOneProcess(t *testing.T) {
	restarted := measured(func(r *Reading) { r.Report.StartedAt = time.Unix(11, 0) })
	for _, f := range []*Figures{restarted, Measure(Reading{}, steady(12), nil)} {
		if want := (Traffic{Open: 44, Refused: 7}); f.Traffic != want {
			t.Errorf("got %+v, want %+v", f.Traffic, want)
		}
	}
}

func TestP99(t *testing.T) {
	of := func(counts ...uint64) health.Histogram {
		return health.Histogram{BoundsSeconds: []float64{1, 3}, Counts: counts}
	}
	for _, c := range []struct {
		before, now health.Histogram
		want        float64
	}{
		{of(), of(98, 2, 0), 2},
		{of(0, 500, 0), of(100, 500, 0), 0.99},
		{of(), of(0, 0, 5), 3},
		{of(1, 1, 1), of(1, 1, 1), 0},
		{of(), of(5), 0},
	} {
		if got := p99(c.before, c.now); math.Abs(got-c.want) > 1e-9 {
			t.Errorf("from %v to %v: got %v, want %v", c.before.Counts, c.now.Counts, got, c.want)
		}
	}
}

func TestLayouts(t *testing.T) {
	pods := []Pod{
		{"shop", "web-b", "", measured(unchanged)},
		{"shop", "web-a", "", measured(unchanged)},
		{"shop", "web-limited", "", measured(limited)},
		{"shop", "web-stalled", "", measured(func(r *Reading) { limited(r); stalled(r) })},
		{"shop", "web-crashed", "the sidecar is not running: CrashLoopBackOff", nil},
	}
	Sort(pods)
	var list, detail screen.Page
	List(&list, pods, true)
	golden(t, "list.txt", list.Render(false))
	Detail(&detail, pods[1])
	golden(t, "detail.txt", detail.Render(false))
	narrow := screen.Page{Width: 80}
	List(&narrow, pods, false)
	Detail(&narrow, pods[1])
	narrow.Crop(50)
	golden(t, "narrow.txt", narrow.Render(false))
	data, _ := json.MarshalIndent(pods[:2], "", "  ")
	golden(t, "pods.json", string(data)+"\n")
}
