package top

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/loopcar/loopcar/internal/plugin/screen"
	"github.com/loopcar/loopcar/sidecar/health"
)

// Sort puts first the pods that need a look: the unreachable, the unhealthy,
// and those held up by a limit. The rest keep still, in order of name.
func Sort(pods []Pod) {
	urgency := func(p Pod) int {
		switch {
		case p.Figures == nil:
			return 0
		case !p.Healthy:
			return 1
		case p.Verdict.Cause == Limits:
			return 2
		}
		return 3
	}
	slices.SortFunc(pods, func(a, b Pod) int {
		return cmp.Or(cmp.Compare(urgency(a), urgency(b)), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
}

// List lays out one row for each pod.
func List(page *screen.Page, pods []Pod, namespaces bool) {
	heading := []string{"NAMESPACE", "POD", "BUSIEST LOOP", "LAG", "TASKS", "OPEN", "WAITING", "REFUSED", "REQ B/S", "RESP B/S", "WAITS ON", "STATUS"}
	first := 1
	if namespaces {
		first = 0
	}
	var rows [][]screen.Span
	for _, p := range pods {
		row := []screen.Span{screen.Text(p.Namespace), screen.Text(p.Name)}
		if p.Figures == nil {
			rows = append(rows, append(row, screen.Bad.Of(p.Error))[first:])
			continue
		}
		tasks := 0
		for _, l := range p.Loops {
			tasks += l.PendingTasks
		}
		rows = append(rows, append(row,
			screen.Bar(most(p.Loops, func(l Loop) float64 { return l.UtilizationPercent }).UtilizationPercent),
			seconds(p.lag()), number(tasks), number(p.Open), p.waiting(), p.refused(),
			bytes(p.RequestBytesPerSecond), bytes(p.ResponseBytesPerSecond), p.Verdict.Cause.span(), p.status(),
		)[first:])
	}
	page.Table(heading[first:], rows, "TASKS", "REQ B/S", "RESP B/S", "REFUSED", "LAG", "WAITING", "OPEN")
}

// Detail lays out one pod's loops, ports and destinations.
func Detail(page *screen.Page, p Pod) {
	name := screen.Bold.Of(p.Namespace + "/" + p.Name + "  ")
	if p.Figures == nil {
		page.Line(name, screen.Bad.Of(p.Error))
		return
	}
	page.Line(name, p.status(), screen.Text(fmt.Sprintf("  sidecar %s, limit %d connections, %s bytes buffered",
		p.Version, p.ConnectionLimit, screen.Bytes(float64(p.BufferedBytes)))))
	page.Line(screen.Text("Waits on: "), p.Verdict.Cause.span(), screen.Text(" - "+p.Verdict.Message))
	for _, problem := range p.Problems {
		page.Line(problemStyle(problem).Of(string(problem.Reason)+": "), screen.Text(problem.Message))
	}
	section(page, p.Loops, Loop.row, loopHeading, "REBUILDS", "REJECTED TASKS")
	section(page, p.Ports, Port.row, slices.Concat([]string{"PORT"}, trafficHeading, []string{"WAITING", "REFUSED"}), spareTraffic...)
	section(page, p.Destinations, Destination.row, slices.Concat([]string{"DESTINATION", "SERVICE"}, trafficHeading), spareTraffic...)
}

func section[T any](page *screen.Page, items []T, row func(T) []screen.Span, heading []string, spare ...string) {
	if len(items) == 0 {
		return
	}
	rows := make([][]screen.Span, len(items))
	for i, item := range items {
		rows[i] = row(item)
	}
	page.Line()
	page.Table(heading, rows, spare...)
}

var loopHeading = []string{"LOOP", "UTILIZATION", "LAG", "TASKS", "CONNECTIONS", "REJECTED TASKS", "REBUILDS", "STATE"}

func (l Loop) row() []screen.Span {
	state := screen.Text("running")
	if l.Stalled {
		state = screen.Bad.Of("stalled")
	}
	return []screen.Span{
		screen.Text(fmt.Sprintf("%s-%d", l.Role, l.Index)), screen.Bar(l.UtilizationPercent), seconds(l.LagP99Seconds),
		number(l.PendingTasks), number(l.Connections), count(float64(l.RejectedTasks)), count(float64(l.SelectorRebuilds)), state,
	}
}

func (p Port) row() []screen.Span {
	var reasons []string
	for _, reason := range slices.Sorted(maps.Keys(p.RefusedBy)) {
		if p.RefusedBy[reason] > 0 {
			reasons = append(reasons, string(reason))
		}
	}
	refused := p.refused()
	if len(reasons) > 0 {
		refused.Text += " " + strings.Join(reasons, ",")
	}
	name := screen.Text(string(p.Direction) + " " + p.number())
	return slices.Concat([]screen.Span{name}, p.cells(p.RoundTripP99Seconds, p.FirstByteP99Seconds), []screen.Span{p.waiting(), refused})
}

func (d Destination) row() []screen.Span {
	names := []screen.Span{screen.Text(d.Address.String()), screen.Text(cmp.Or(d.Service, "-"))}
	return append(names, d.cells(d.RoundTripSeconds, d.FirstByteMeanSeconds)...)
}

var (
	trafficHeading = []string{"OPEN", "NEW/S", "FAILED/S", "REQ B/S", "RESP B/S", "RTT", "FIRST BYTE"}
	spareTraffic   = []string{"REQ B/S", "RESP B/S", "NEW/S", "RTT", "FAILED/S"}
)

func (t Traffic) cells(roundTrip, firstByte float64) []screen.Span {
	return []screen.Span{
		number(t.Open), count(t.OpenedPerSecond), screen.Bad.If(t.ConnectErrorsPerSecond > 0).Of(screen.Count(t.ConnectErrorsPerSecond)),
		bytes(t.RequestBytesPerSecond), bytes(t.ResponseBytesPerSecond), seconds(roundTrip), seconds(firstByte),
	}
}

func (t Traffic) waiting() screen.Span {
	return screen.Warn.If(t.Pending > 0).Of(strconv.Itoa(t.Pending))
}

func (t Traffic) refused() screen.Span {
	total := screen.Count(float64(t.Refused))
	if t.RefusedPerSecond > 0 {
		return screen.Warn.Of(total + " (+" + screen.Count(t.RefusedPerSecond) + "/s)")
	}
	return screen.Text(total)
}

func (f *Figures) status() screen.Span {
	if f.Healthy {
		return screen.Good.Of("Healthy")
	}
	worst := find(f.Problems, func(p health.Problem) bool { return p.Reason.Unhealthy() })
	return screen.Bad.Of(cmp.Or(string(worst.Reason), "Unhealthy"))
}

func (c Cause) span() screen.Span { return screen.Warn.If(c == Loops || c == Limits).Of(string(c)) }

func problemStyle(p health.Problem) screen.Style {
	if p.Reason.Unhealthy() {
		return screen.Bad
	}
	return screen.Warn
}

func number(n int) screen.Span      { return screen.Text(strconv.Itoa(n)) }
func count(n float64) screen.Span   { return screen.Text(screen.Count(n)) }
func bytes(n float64) screen.Span   { return screen.Text(screen.Bytes(n)) }
func seconds(s float64) screen.Span { return screen.Text(screen.Seconds(s)) }
