package controllers_test

import (
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/loopcar/loopcar/api/v1alpha1"
	"github.com/loopcar/loopcar/controllers/internal/testcluster"
	"github.com/loopcar/loopcar/internal/inject"
	"github.com/loopcar/loopcar/sidecar/health"
)

// TestOperator runs every scenario against one operator, each in a namespace of its own.
func TestOperator(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t)
	operator := c.StartOperator(t, os.Args[0])
	awaitInjection(t, c)

	tests := map[string]func(*testing.T){}
	for name, test := range map[string]func(scene){
		"PolicyEditsReachPods":                     policyEditsReachPods,
		"MissedUpdateIsSentAgain":                  missedUpdateIsSentAgain,
		"HandEditsArePutBack":                      handEditsArePutBack,
		"PodsOlderThanTheLabel":                    podsOlderThanTheLabel,
		"PodsThatComeAndGoRaiseNothing":            podsThatComeAndGoRaiseNothing,
		"TotalsNeverJumpBack":                      totalsNeverJumpBack,
		"SteadyStatusIsRarelyWritten":              steadyStatusIsRarelyWritten,
		"TransparentUnderPodSecurity":              transparentUnderPodSecurity,
		"AdmissionPluginsAcceptThePod":             admissionPluginsAcceptThePod,
		"BadPoliciesAreRefusedByField":             badPoliciesAreRefusedByField,
		"WhatTheAPIServerAcceptsTheSidecarAccepts": whatTheAPIServerAcceptsTheSidecarAccepts,
		"SamplesAndChartOptionsAreValid":           samplesAndChartOptionsAreValid,
		"OperatorHasNoSparePermission":             operatorHasNoSparePermission,
		"SilentPodsDelayNoOther":                   silentPodsDelayNoOther,
		"WebhookScope":                             webhookScope,
	} {
		tests[name] = func(t *testing.T) { test(newScene(t, c, enabled())) }
	}
	for name, problem := range problemCases() {
		reason, _, _ := strings.Cut(name, "/")
		tests["Problem/"+name] = func(t *testing.T) { problem.run(newScene(t, c, enabled()), reason) }
	}
	together(t, tests)

	problems, err := promlint.New(strings.NewReader(operator.Metrics(t))).Lint()
	if err != nil || len(problems) > 0 {
		t.Errorf("the metrics fail promtool's checks: %v %v", problems, err)
	}
}

// awaitInjection waits until the API server has seen the caBundle.
func awaitInjection(t testing.TB, c *testcluster.Cluster) {
	t.Helper()
	namespace := c.Namespace(t, enabled())
	eventually(t, func() error { return tryInjection(t, c, namespace) })
}

func tryInjection(t testing.TB, c *testcluster.Cluster, namespace string) error {
	pod := testcluster.Pod(namespace, "trial", nil)
	if err := c.Create(t.Context(), pod, client.DryRunAll); err != nil {
		return err
	}
	if _, found := inject.Installed(pod); !found {
		return fmt.Errorf("no sidecar in %+v", pod.Spec)
	}
	return nil
}

// awaitConfig waits for a pod's annotation, less its revision.
func (s scene) awaitConfig(pod *corev1.Pod, want string) {
	s.t.Helper()
	eventually(s.t, func() error {
		var live corev1.Pod
		check(s.t, s.Get(s.t.Context(), client.ObjectKeyFromObject(pod), &live))
		if _, have, _ := strings.Cut(live.Annotations[inject.ConfigAnnotation], ","); "{"+have != want || live.Labels[inject.InjectedLabel] != "true" {
			return fmt.Errorf("want %s, have %v and %v", want, live.Annotations, live.Labels)
		}
		return nil
	})
}

const defaultConfig = `{"traffic":{"mode":"Transparent"}}`

func policyEditsReachPods(s scene) {
	web, other := testcluster.Pod(s.namespace, "web", map[string]string{"app": "web"}), testcluster.Pod(s.namespace, "other", nil)
	s.RunPod(s.t, web)
	s.RunPod(s.t, other)
	s.awaitConfig(web, defaultConfig)

	team := s.named("team")
	s.apply("{threads: {workers: 1}, traffic: {inbound: {excludePorts: [9090]}}}")
	team.apply("{selector: {matchLabels: {app: web}}, threads: {workers: 4}}")
	const rest = `"traffic":{"mode":"Transparent","inbound":{"excludePorts":[9090]}}}`
	s.awaitConfig(web, `{"threads":{"workers":4},`+rest)
	s.awaitConfig(other, `{"threads":{"workers":1},`+rest)
	team.awaitReady(1)
	status := s.awaitReady(2)
	if want := (v1alpha1.LoopStatus{Total: 2, UtilizationPercent: 20, LagP99: "1ms"}); status.Loops != want || status.Connections.Active != 6 {
		s.t.Errorf("have %+v and %+v", status.Loops, status.Connections)
	}

	s.patch(other, "metadata: {labels: {app: web}}")
	s.awaitConfig(other, `{"threads":{"workers":4},`+rest)
	team.apply("{selector: {matchLabels: {app: none}}, threads: {workers: 4}}")
	s.awaitConfig(web, `{"threads":{"workers":1},`+rest)
	if reason := condition(team.awaitReady(0), "Ready").Reason; reason != v1alpha1.ReasonNoPods {
		s.t.Errorf("a policy without pods has reason %s", reason)
	}
	check(s.t, s.Delete(s.t.Context(), s.get()))
	s.awaitConfig(web, defaultConfig)
}

func missedUpdateIsSentAgain(s scene) {
	s.apply("{}")
	sidecar := s.RunPod(s.t, testcluster.Pod(s.namespace, "web", nil))
	s.awaitReady(1)
	sidecar.Miss(2)
	s.apply("{threads: {workers: 2}}")
	s.awaitReady(1)
}

func handEditsArePutBack(s scene) {
	s.apply("{}")
	pod := testcluster.Pod(s.namespace, "web", nil)
	s.RunPod(s.t, pod)
	for _, edit := range []string{
		`metadata: {annotations: {loopcar.io/config: '{"revision":"x","traffic":{"mode":"Explicit"}}'}}`,
		`metadata: {annotations: {loopcar.io/config: "not JSON"}}`,
		`metadata: {annotations: null}`,
		`metadata: {annotations: null, labels: null}`,
	} {
		s.awaitReady(1)
		s.patch(pod, edit)
		s.awaitConfig(pod, defaultConfig)
	}
	s.awaitReady(1)
}

func podsOlderThanTheLabel(s scene) {
	s = newScene(s.t, s.Cluster, nil)
	old, relabelled := testcluster.Pod(s.namespace, "old", nil), testcluster.Pod(s.namespace, "relabelled", nil)
	host := testcluster.Pod(s.namespace, "host", nil)
	host.Spec.HostNetwork = true
	for _, pod := range []*corev1.Pod{old, relabelled, host, testcluster.Pod(s.namespace, "out", map[string]string{inject.Label: inject.Disabled})} {
		check(s.t, s.Create(s.t.Context(), pod))
	}
	s.apply("{}")
	s.awaitReady(0)
	awaitMissing := func(n int32) {
		s.t.Helper()
		s.await(fmt.Sprint(n, " pods without the sidecar"), func(status v1alpha1.LoopPolicyStatus) bool {
			ready := condition(status, "Ready")
			return status.Pods == v1alpha1.PodCounts{Selected: n} && len(status.Problems) == int(n) && verdicts(status) == "False True False" &&
				ready.Reason == v1alpha1.ReasonNotInjected && strings.Contains(ready.Message, "rollout restart")
		})
	}
	s.patch(relabelled, "metadata: {labels: {loopcar.io/inject: enabled}}")
	awaitMissing(1)
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: s.namespace}}
	s.patch(namespace, "metadata: {labels: {loopcar.io/inject: enabled}}")
	awaitMissing(2)
	s.patch(namespace, "metadata: {labels: {loopcar.io/inject: null}}")
	awaitMissing(1)
	check(s.t, s.Delete(s.t.Context(), relabelled))
	s.awaitReady(0)
	if events := s.events(); !slices.Equal(events, []string{"NotInjected", "NotInjected"}) {
		s.t.Errorf("events: %v", events)
	}
}

// history returns a function that stops watching the namespace's policies and returns each version since.
func (s scene) history() func() []v1alpha1.LoopPolicy {
	watcher, err := s.Watch(s.t.Context(), &v1alpha1.LoopPolicyList{}, client.InNamespace(s.namespace))
	check(s.t, err)
	var all []v1alpha1.LoopPolicy
	done := make(chan struct{})
	go func() {
		defer close(done)
		for event := range watcher.ResultChan() {
			if policy, ok := event.Object.(*v1alpha1.LoopPolicy); ok {
				all = append(all, *policy)
			}
		}
	}()
	return func() []v1alpha1.LoopPolicy {
		watcher.Stop()
		<-done
		return all
	}
}

func (s scene) checkNoAlarm(history []v1alpha1.LoopPolicy) {
	s.t.Helper()
	for _, policy := range history {
		if status := policy.Status; verdicts(status) != "True True True" || len(status.Problems) > 0 {
			s.t.Errorf("an alarm: %+v", status)
		}
	}
	if events := s.events(); len(events) > 0 || len(history) == 0 {
		s.t.Errorf("events %v, in %d statuses", events, len(history))
	}
}

func podsThatComeAndGoRaiseNothing(s scene) {
	s.apply("{}")
	deleted, job, evicted := testcluster.Pod(s.namespace, "deleted", nil), testcluster.Pod(s.namespace, "job", nil), testcluster.Pod(s.namespace, "evicted", nil)
	job.Spec.RestartPolicy = corev1.RestartPolicyNever
	leaving := []*testcluster.Sidecar{s.RunPod(s.t, deleted), s.RunPod(s.t, job), s.RunPod(s.t, evicted)}
	s.awaitReady(3)
	history := s.history()

	pending := testcluster.Pod(s.namespace, "pending", nil)
	check(s.t, s.Create(s.t.Context(), pending))
	check(s.t, s.Delete(s.t.Context(), deleted))
	s.SetStatus(s.t, job, func(status *corev1.PodStatus) {
		status.ContainerStatuses = []corev1.ContainerStatus{{Name: "app", State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{}}}}
	})
	s.SetStatus(s.t, evicted, func(status *corev1.PodStatus) {
		status.Conditions = []corev1.PodCondition{{Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue}}
	})
	for _, sidecar := range leaving {
		sidecar.Answer(testcluster.Silent)
	}
	s.await("one starting pod", func(status v1alpha1.LoopPolicyStatus) bool {
		return status.Pods == v1alpha1.PodCounts{Selected: 1, Injected: 1} && condition(status, "Ready").Reason == v1alpha1.ReasonPodsStarting
	})
	awaitPolls(s.t, leaving[0], 3) // By the third, it has been found unreachable.
	s.SetStatus(s.t, job, func(status *corev1.PodStatus) { status.Phase = corev1.PodSucceeded })
	check(s.t, s.Delete(s.t.Context(), pending))
	s.RunPod(s.t, testcluster.Pod(s.namespace, "new", nil))
	s.awaitReady(1)
	s.checkNoAlarm(history())
}

// awaitRejected waits for a total. It edits the policy, since numbers alone are written only every 30 s.
func (s scene) awaitRejected(want int64) {
	s.t.Helper()
	eventually(s.t, func() error {
		s.apply(fmt.Sprintf("{priority: %d}", s.get().Generation))
		status := s.await("the new generation", func(v1alpha1.LoopPolicyStatus) bool { return true })
		if have := status.Connections.Rejected; have != want || status.Loops.SelectorRebuilds != want || status.Loops.RejectedTasks != want {
			return fmt.Errorf("want totals of %d, have %+v and %+v", want, status.Connections, status.Loops)
		}
		return nil
	})
}

func setCounters(sidecar *testcluster.Sidecar, n uint64) {
	sidecar.Report(func(r *health.Report) {
		r.Connections.Rejected, r.Totals.SelectorRebuilds, r.Totals.RejectedTasks = n, n, n
	})
}

func totalsNeverJumpBack(s scene) {
	s.apply("{}")
	gone := testcluster.Pod(s.namespace, "gone", nil)
	first, second := s.RunPod(s.t, gone), s.RunPod(s.t, testcluster.Pod(s.namespace, "stays", nil))
	s.awaitReady(2)
	setCounters(first, 100)
	setCounters(second, 20)
	s.awaitRejected(120)
	check(s.t, s.Delete(s.t.Context(), gone, client.GracePeriodSeconds(0)))
	setCounters(second, 21)
	s.awaitRejected(121)
	second.Report(func(r *health.Report) { // The sidecar restarts.
		r.StartedAt = r.StartedAt.Add(1)
		r.Connections.Rejected, r.Totals.SelectorRebuilds, r.Totals.RejectedTasks = 30, 30, 30
	})
	s.awaitRejected(151)
}

func steadyStatusIsRarelyWritten(s scene) {
	s.apply("{}")
	sidecar := s.RunPod(s.t, testcluster.Pod(s.namespace, "web", nil))
	before := s.awaitReady(1)
	after := s.await("new numbers", func(status v1alpha1.LoopPolicyStatus) bool {
		sidecar.Report(func(r *health.Report) { r.Connections.Active++ })
		return status.Connections != before.Connections
	})
	if gap := after.LastUpdateTime.Sub(before.LastUpdateTime.Time); gap.Seconds() < 30 {
		s.t.Errorf("numbers alone were written again after %v", gap)
	}
}

func transparentUnderPodSecurity(s scene) {
	for _, level := range []string{"baseline", "restricted"} {
		s := newScene(s.t, s.Cluster, map[string]string{inject.Label: inject.Enabled, inject.PodSecurityLabel: level})
		conflict := func(status v1alpha1.LoopPolicyStatus) bool {
			ready := condition(status, "Ready")
			return ready.Status == metav1.ConditionFalse && ready.Reason == v1alpha1.ReasonTransparentForbidden && strings.Contains(ready.Message, level)
		}
		check(s.t, tryInjection(s.t, s.Cluster, s.namespace))
		s.apply("{traffic: {mode: Transparent}}")
		s.await("the conflict, with no pods", conflict)
		pod := testcluster.Pod(s.namespace, "web", nil)
		s.RunPod(s.t, pod)
		s.awaitConfig(pod, `{"traffic":{"mode":"Explicit"}}`)
		s.await("the conflict, with a healthy pod", func(status v1alpha1.LoopPolicyStatus) bool { return conflict(status) && status.Pods.Healthy == 1 })
		s.apply("{traffic: {mode: Auto}}")
		s.awaitReady(1)
	}
}

// silentPodsDelayNoOther checks that polls which hang do so side by side, and not in a queue.
func silentPodsDelayNoOther(s scene) {
	const silent = 24
	s.apply("{}")
	var waiting, most atomic.Int32
	for i := range silent {
		s.RunPod(s.t, testcluster.Pod(s.namespace, fmt.Sprint("silent-", i), nil)).Answer(func(w http.ResponseWriter, r *http.Request) {
			most.Store(max(most.Load(), waiting.Add(1)))
			testcluster.Silent(w, r)
			waiting.Add(-1)
		})
	}
	s.RunPod(s.t, testcluster.Pod(s.namespace, "well", nil))
	s.apply("{threads: {workers: 2}}")
	status := s.await("one healthy pod among silent ones", func(status v1alpha1.LoopPolicyStatus) bool {
		return status.Pods.Healthy == 1 && status.Pods.Updated == 1 && strings.Contains(condition(status, "Healthy").Message, fmt.Sprintf("and %d more", silent-1))
	})
	if len(status.Problems) != 10 || most.Load() < silent/3 {
		s.t.Errorf("%d problems, and at most %d polls at one time", len(status.Problems), most.Load())
	}
}
