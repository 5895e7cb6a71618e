package plugin

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/loopcar/loopcar/internal/plugin/screen"
	"github.com/loopcar/loopcar/sidecar/health"
)

func newConnections(o *options) *cobra.Command {
	return &cobra.Command{
		Use:               "connections POD",
		Short:             "List a pod's open connections, oldest first",
		Example:           "  kubectl loopcar connections db-0",
		Args:              onePod,
		ValidArgsFunction: o.completePods(injected),
		RunE: o.run(func(ctx context.Context, c *cluster, args []string) error {
			pod, err := c.pod(ctx, args[0])
			if err != nil {
				return err
			}
			open, err := fetch[[]health.Connection](ctx, c.sidecars, pod, health.PathConnections)
			if err != nil {
				return err
			}
			slices.SortStableFunc(open, func(a, b health.Connection) int { return cmp.Compare(b.AgeSeconds, a.AgeSeconds) })
			result := connectionsResult{open}
			return show(o, result, result.layOut)
		}),
	}
}

type connectionsResult struct {
	Connections []health.Connection `json:"connections"`
}

func (r connectionsResult) layOut(page *screen.Page) {
	if len(r.Connections) == 0 {
		page.Line(screen.Text("No open connections."))
		return
	}
	var rows [][]screen.Span
	for _, c := range r.Connections {
		var row []screen.Span
		for _, cell := range []string{
			string(c.Direction), c.Client.String(), c.Server.String(), string(c.State),
			duration.HumanDuration(time.Duration(c.AgeSeconds * float64(time.Second))),
			screen.Bytes(float64(c.RequestBytes)), screen.Bytes(float64(c.ResponseBytes)),
			screen.Seconds(c.RoundTripSeconds), strconv.Itoa(c.Loop),
		} {
			row = append(row, screen.Text(cell))
		}
		rows = append(rows, row)
	}
	page.Table([]string{"DIRECTION", "CLIENT", "SERVER", "STATE", "AGE", "REQ BYTES", "RESP BYTES", "RTT", "LOOP"}, rows)
}
