package status

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/loopcar/loopcar/api/v1alpha1"
	"github.com/loopcar/loopcar/controllers/internal/inventory"
	"github.com/loopcar/loopcar/controllers/internal/poll"
)

const (
	// A container that has restarted often is out of its crash loop once it has run for recoveredAfter.
	recoveredAfter = 10 * time.Second
	// The kubelet forgets a container's crashes after a run of longRun.
	longRun = 10 * time.Minute
	// updatePatience is how long a sidecar may run an old revision before that is a problem.
	updatePatience = 10 * time.Second
)

// desire is what a pod's policies ask of it.
type desire struct {
	// mode is the one that a new pod would get, and conflict why that is not the one asked for.
	mode      v1alpha1.Mode
	conflict  string
	resources v1alpha1.Resources
	// revisions has the revision for a sidecar in each mode.
	revisions map[v1alpha1.Mode]string
	image     string
}

// evidence is everything that is known of one pod.
type evidence struct {
	pod *inventory.Pod
	poll.Observation
	desire *desire
	// behindFor is how long the sidecar has reported a revision other than the desired one.
	behindFor time.Duration
	// writeErr is why the pod's annotation could not be written.
	writeErr error
	now      time.Time
}

// assessment is the verdict on one selected pod.
type assessment struct {
	injected, updated, healthy, outdated bool
	// starting is a sidecar with nothing wrong that has yet to answer, and updating
	// one that has yet to report the desired revision. Neither is a problem.
	starting, updating bool
	// report is nil unless it is recent.
	report   *poll.Report
	findings []finding
}

func (e evidence) assess() assessment {
	var a assessment
	add := func(reason string, effect effect, message string) {
		if !slices.ContainsFunc(a.findings, func(f finding) bool { return f.Reason == reason }) {
			a.findings = append(a.findings, newFinding(e.pod.Name, reason, message, effect))
		}
	}
	sidecar := e.pod.Sidecar
	if sidecar == nil {
		add(v1alpha1.ReasonNotInjected, notApplied, "the pod was created before it was labelled for the sidecar, or while the webhook was absent; "+
			"re-create it, for example with kubectl rollout restart")
		return a
	}
	a.injected, a.outdated = true, sidecar.Image != e.desire.image

	if e.desire.conflict != "" && sidecar.Mode != v1alpha1.ModeTransparent {
		add(v1alpha1.ReasonTransparentForbidden, notApplied, e.desire.conflict)
	}
	stale := sidecar.NeedsRestart(e.desire.mode, e.desire.resources)
	if len(stale) > 0 {
		add(v1alpha1.ReasonRestartRequired, notApplied, fmt.Sprintf("a running pod keeps the %s that it was created with; "+
			"re-create it, for example with kubectl rollout restart", strings.Join(stale, " and ")))
	}
	if reason, effect, message := e.outage(); reason != "" {
		add(reason, effect, message)
		return a
	}
	if e.Report == nil || e.Report.Draining {
		a.starting = true
		return a
	}

	a.report, a.healthy = e.Report, e.Report.Healthy
	for _, p := range e.Report.Problems {
		add(string(p.Reason), effectOf(p.Reason, e.Report), p.Message)
	}
	a.updating = e.behind() && !e.Report.Rejected()
	a.updated = !e.behind() && !e.Report.Rejected() && len(stale) == 0
	if a.updating && e.behindFor >= updatePatience {
		add(v1alpha1.ReasonUpdateDelayed, notApplied, e.delayMessage())
	}
	return a
}

func (e evidence) behind() bool {
	return e.Report != nil && e.Report.Revision != e.desire.revisions[e.pod.Sidecar.Mode]
}

func (e evidence) delayMessage() string {
	if e.writeErr != nil {
		return "the operator must be allowed to patch the pod's annotations: " + e.writeErr.Error()
	}
	return "the pod's annotation has the new configuration but the sidecar has not seen it; check the kubelet on the pod's node"
}

// outage says why the sidecar cannot vouch for itself, or returns no reason.
func (e evidence) outage() (reason string, _ effect, message string) {
	sidecar := e.pod.Sidecar
	switch {
	case e.crashLooping():
		advice := "read its log with kubectl logs --previous -c loopcar " + e.pod.Name
		if sidecar.LastExitCode == 137 {
			advice += "; if kubectl describe says OOMKilled, raise sidecar.resources.limits.memory"
		}
		return v1alpha1.ReasonSidecarCrashLooping, down, fmt.Sprintf("the sidecar keeps exiting, last with code %d; %s", sidecar.LastExitCode, advice)
	case !slices.Contains([]string{"", "PodInitializing", "ContainerCreating", "CrashLoopBackOff"}, sidecar.WaitingReason):
		return v1alpha1.ReasonSidecarNotStarting, down, fmt.Sprintf("the kubelet cannot start the sidecar (%s); "+
			"see kubectl describe pod %s, and check the chart's sidecar.image and sidecar.imagePullSecrets", sidecar.WaitingReason, e.pod.Name)
	case e.Invalid():
		return v1alpha1.ReasonInvalidReport, unknown, fmt.Sprintf("%s answers, but %v; check that nothing else in the pod listens on that port", sidecar.Address, e.Err)
	case e.Err != nil:
		return v1alpha1.ReasonSidecarUnreachable, unknown, fmt.Sprintf("the operator gets no answer from %s; the likely cause is a NetworkPolicy, "+
			"which must admit the operator's pods to TCP port %d", sidecar.Address, sidecar.Address.Port())
	default:
		return "", notice, ""
	}
}

// crashLooping holds from the second exit in a row, and through the brief runs
// between crashes, so that one crash loop is one problem.
func (e evidence) crashLooping() bool {
	s := e.pod.Sidecar
	switch {
	case s.Restarts == 0 || s.LastRun >= longRun:
		return false
	case s.RunningSince.IsZero():
		return true
	default:
		return s.Restarts > 1 && e.now.Sub(s.RunningSince) < recoveredAfter
	}
}
