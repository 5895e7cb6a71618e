package plugin

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/loopcar/loopcar/internal/plugin/screen"
	"github.com/loopcar/loopcar/internal/plugin/top"
	"github.com/loopcar/loopcar/internal/plugin/tunnel"
	"github.com/loopcar/loopcar/sidecar/health"
)

const minInterval = 100 * time.Millisecond

func newTop(o *options) *cobra.Command {
	t := &topCommand{options: o}
	cmd := &cobra.Command{
		Use:   "top [POD]",
		Short: "Watch pods, or one pod's loops, ports and destinations",
		Long: `Watch pods, or one pod's loops, ports and outbound destinations, and see what
their traffic waits on: the loops, a limit, the app, a dependency or the network.`,
		Example:           "  kubectl loopcar top -l app=db\n  kubectl loopcar top db-0 --once",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: o.completePods(injected),
		RunE:              o.run(t.run),
	}
	o.addSelectionFlags(cmd)
	cmd.Flags().BoolVar(&t.once, "once", false, "print once and exit, as -o does too")
	cmd.Flags().DurationVar(&t.interval, "interval", time.Second, "the time between readings, over which rates are measured")
	return cmd
}

type topCommand struct {
	*options
	once     bool
	interval time.Duration

	cluster  *cluster
	pod      string // empty for the list
	readings map[types.UID]top.Reading
	services directory
}

// topResult is one refresh.
type topResult struct {
	Pods  []top.Pod `json:"pods"`
	Notes []string  `json:"notes,omitempty"`
}

func (t *topCommand) run(ctx context.Context, c *cluster, args []string) error {
	if t.cluster = c; len(args) > 0 {
		t.pod = args[0]
	}
	if t.allNamespaces {
		c.namespace = metav1.NamespaceAll
	}
	switch {
	case t.pod != "" && (t.allNamespaces || t.selector != ""):
		return errors.New("give a pod's name, or -A and -l, but not both")
	case t.interval < minInterval:
		return fmt.Errorf("--interval must be at least %v", minInterval)
	}
	// A rate needs an earlier reading.
	if _, err := t.refresh(ctx); err != nil {
		return err
	}
	if !t.once && t.format == asText {
		return t.watch(ctx)
	}
	t.pause(ctx)
	result, err := t.refresh(ctx)
	if err != nil {
		return err
	}
	return show(t.options, result, func(page *screen.Page) { t.layOut(page, result) })
}

// watch outlives errors, since a pod that restarts is one worth watching.
func (t *topCommand) watch(ctx context.Context) error {
	for {
		t.pause(ctx)
		result, err := t.refresh(ctx)
		if ctx.Err() != nil {
			return nil
		}
		layOut := func(page *screen.Page) { t.layOut(page, result) }
		if err != nil {
			layOut = func(page *screen.Page) { page.Line(screen.Bad.Of(err.Error())) }
		}
		if err := redraw(t.stdout, layOut); err != nil {
			return err
		}
	}
}

func (t *topCommand) pause(ctx context.Context) {
	select {
	case <-ctx.Done():
	case <-time.After(t.interval):
	}
}

func (t *topCommand) layOut(page *screen.Page, result topResult) {
	switch {
	case t.pod != "":
		top.Detail(page, result.Pods[0])
	case len(result.Pods) == 0:
		page.Line(screen.Text("No pods with a sidecar found " + where(t.cluster.namespace) + "."))
	default:
		top.List(page, result.Pods, t.allNamespaces)
	}
	notes(page, result.Notes)
}

func (t *topCommand) refresh(ctx context.Context) (topResult, error) {
	pods, err := t.selected(ctx)
	if err != nil {
		return topResult{}, err
	}
	t.cluster.sidecars.keepOnly(pods)
	answers := forEach(pods, func(pod *corev1.Pod) answer { return t.read(ctx, pod) })

	result, readings := topResult{Pods: []top.Pod{}}, map[types.UID]top.Reading{}
	for i, a := range answers {
		row := top.Pod{Namespace: pods[i].Namespace, Name: pods[i].Name}
		switch {
		case a.err == nil:
			t.services.cover(ctx, t.cluster, a.Destinations)
			row.Figures = top.Measure(t.readings[pods[i].UID], a.Reading, t.services.names)
			readings[pods[i].UID] = a.Reading
		case t.pod != "" || isPermission(a.err) && !t.allNamespaces:
			return topResult{}, a.err
		default:
			row.Error = a.err.Error()
		}
		result.Pods = append(result.Pods, row)
	}
	top.Sort(result.Pods)
	t.readings, result.Notes = readings, t.services.notes
	return result, nil
}

func (t *topCommand) selected(ctx context.Context) ([]corev1.Pod, error) {
	if t.pod == "" {
		return t.cluster.pods(ctx, t.cluster.namespace, injected, t.selector)
	}
	pod, err := t.cluster.pod(ctx, t.pod)
	if err != nil {
		return nil, err
	}
	return []corev1.Pod{*pod}, nil
}

type answer struct {
	top.Reading
	err error
}

func (t *topCommand) read(ctx context.Context, pod *corev1.Pod) (a answer) {
	a.err = t.cluster.sidecars.ask(ctx, pod, func(ctx context.Context, to *tunnel.Tunnel) error {
		if err := tunnel.Get(ctx, to, health.PathHealth, &a.Report); err != nil {
			return err
		}
		err := tunnel.Get(ctx, to, health.PathPorts, &a.Ports)
		if a.At = time.Now(); err != nil || t.pod == "" {
			return err
		}
		return tunnel.Get(ctx, to, health.PathDestinations, &a.Destinations)
	})
	return a
}
