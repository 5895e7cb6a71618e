package plugin

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/loopcar/loopcar/internal/inject"
	"github.com/loopcar/loopcar/internal/install"
	"github.com/loopcar/loopcar/internal/plugin/screen"
	"github.com/loopcar/loopcar/internal/policy"
	"github.com/loopcar/loopcar/sidecar/config"
	"github.com/loopcar/loopcar/sidecar/health"
)

func newExplain(o *options) *cobra.Command {
	return &cobra.Command{
		Use:               "explain POD",
		Short:             "Say why a pod has the sidecar or not, and which policy set what",
		Example:           "  kubectl loopcar explain db-0",
		Args:              onePod,
		ValidArgsFunction: o.completePods(""),
		RunE: o.run(func(ctx context.Context, c *cluster, args []string) error {
			e, err := explain(ctx, c, args[0])
			if err != nil {
				return err
			}
			return show(o, e, e.layOut)
		}),
	}
}

type explanation struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Injected  bool   `json:"injected"`
	// Reason and Message are the webhook's decision on the pod as it is now.
	Reason  inject.Reason `json:"reason"`
	Message string        `json:"message"`
	// Policies are those that select the pod, strongest first.
	Policies []string  `json:"policies,omitempty"`
	Revision string    `json:"revision,omitempty"`
	Settings []setting `json:"settings,omitempty"`
	// NeedsRestart says what a new pod would have that this one cannot get.
	NeedsRestart []string `json:"needsRestart,omitempty"`
	Notes        []string `json:"notes,omitempty"`
}

func explain(ctx context.Context, c *cluster, name string) (*explanation, error) {
	pod, err := c.pod(ctx, name)
	if err != nil {
		return nil, err
	}
	namespace, err := c.CoreV1().Namespaces().Get(ctx, pod.Namespace, metav1.GetOptions{})
	if err != nil {
		return nil, need(err, "get namespaces", pod.Namespace)
	}
	sidecar, has := inject.Installed(pod)
	decision := inject.Decide(pod, namespace.Labels)
	e := &explanation{Namespace: pod.Namespace, Name: pod.Name, Injected: has, Reason: decision.Reason, Message: decision.Message}
	merged, err := e.merge(ctx, c, pod)
	if err != nil {
		return nil, err
	}

	switch {
	case has && !decision.Inject():
		e.Message = "it got the sidecar when it was created, but now " + e.Message
		e.NeedsRestart = append(e.NeedsRestart, "a new pod would have no sidecar")
	case has:
		e.compareWithNew(ctx, c, sidecar, merged, namespace.Labels)
	case decision.Inject():
		e.Message += ", but " + whyMissed(pod)
		e.NeedsRestart = append(e.NeedsRestart, "a new pod would get the sidecar")
	}
	if has {
		e.readSettings(ctx, c, pod, sidecar, merged)
	}
	return e, nil
}

func whyMissed(pod *corev1.Pod) string {
	if skipped := pod.Annotations[inject.SkippedAnnotation]; skipped != "" {
		return "at its creation the webhook said " + skipped
	}
	return "the pod is older than the label, or the webhook was not reached"
}

func (e *explanation) merge(ctx context.Context, c *cluster, pod *corev1.Pod) (policy.Merged, error) {
	policies, err := c.policies(ctx, pod.Namespace)
	if errors.Is(err, errNoCRD) {
		e.notef("%v; run kubectl loopcar check", err)
	} else if err != nil {
		return policy.Merged{}, err
	}
	set := policy.NewSet(policies)
	for _, p := range policies {
		if err := set.Invalid(p.Name); err != nil {
			e.notef("policy %s is left out: %v", p.Name, err)
		}
	}
	merged := set.For(pod.Labels)
	e.Policies = merged.Policies
	return merged, nil
}

// compareWithNew finds where the sidecar differs from one that the webhook would make now.
func (e *explanation) compareWithNew(ctx context.Context, c *cluster, sidecar inject.Sidecar, merged policy.Merged, namespaceLabels map[string]string) {
	settings, err := c.operatorSettings(ctx)
	if err != nil {
		settings = inject.DefaultSettings()
		e.notef("the operator's settings are taken to be the defaults: %v", err)
	} else if settings.Image != sidecar.Image {
		e.NeedsRestart = append(e.NeedsRestart, fmt.Sprintf("the sidecar's image is %s, and a new pod would get %s", sidecar.Image, settings.Image))
	}
	mode, conflict := settings.ResolveMode(merged.Settings.Traffic.Mode, namespaceLabels)
	if conflict != "" {
		e.Notes = append(e.Notes, conflict)
	}
	for _, field := range sidecar.NeedsRestart(mode, merged.Settings.Sidecar.Resources) {
		text := field + " has changed since the pod was created"
		if field == modeField {
			text = fmt.Sprintf("%s is %s, and a new pod would get %s", field, sidecar.Mode, mode)
		}
		e.NeedsRestart = append(e.NeedsRestart, text)
	}
}

func (c *cluster) operatorSettings(ctx context.Context) (inject.Settings, error) {
	_, namespace, err := c.webhook(ctx)
	if err != nil {
		return inject.Settings{}, err
	}
	operator, err := c.operator(ctx, namespace)
	if err != nil {
		return inject.Settings{}, err
	}
	return install.Settings(operator)
}

// readSettings asks the sidecar, since only it knows whether the latest file is in force.
func (e *explanation) readSettings(ctx context.Context, c *cluster, pod *corev1.Pod, sidecar inject.Sidecar, merged policy.Merged) {
	inForce, err := fetch[config.Config](ctx, c.sidecars, pod, health.PathConfig)
	if err != nil {
		e.notef("these settings are those of the pod's annotation, which the sidecar could not confirm: %v", err)
		if inForce, _, err = config.Parse([]byte(pod.Annotations[inject.ConfigAnnotation])); err != nil {
			e.notef("the annotation %s is not valid: %v", inject.ConfigAnnotation, err)
			return
		}
	}
	e.Revision = inForce.Revision
	wanted := inForce
	if file := merged.Config(sidecar.Mode); file.Revision != inForce.Revision {
		if parsed, _, err := config.Parse([]byte(file.JSON)); err == nil {
			wanted = parsed
		}
		e.notef("the policies' revision %s is not in force yet; if that lasts, run kubectl loopcar check", file.Revision)
	}
	e.Settings = append(liveSettings(inForce, wanted, merged), resourceSettings(pod, merged)...)
}

func (e *explanation) notef(format string, args ...any) {
	e.Notes = append(e.Notes, fmt.Sprintf(format, args...))
}

func (e *explanation) layOut(page *screen.Page) {
	verdict, policies := "no", "none"
	if e.Injected {
		verdict = "yes"
	}
	if len(e.Policies) > 0 {
		policies = strings.Join(e.Policies, " > ")
	}
	rows := [][]screen.Span{
		{screen.Bold.Of("Pod:"), screen.Text(e.Namespace + "/" + e.Name)},
		{screen.Bold.Of("Injected:"), screen.Text(verdict + ": " + e.Message)},
		{screen.Bold.Of("Policies:"), screen.Text(policies)},
	}
	label := "Restart:"
	if len(e.NeedsRestart) == 0 {
		rows = append(rows, []screen.Span{screen.Bold.Of(label), screen.Text("not needed")})
	}
	for _, why := range e.NeedsRestart {
		rows, label = append(rows, []screen.Span{screen.Bold.Of(label), screen.Warn.Of("needed: " + why)}), ""
	}
	page.Table(nil, rows)
	if len(e.Settings) > 0 {
		page.Line()
		layOutSettings(page, e.Settings)
	}
	notes(page, e.Notes)
}
