package controllers_test

import (
	"flag"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/go-logr/logr"
	eventsv1 "k8s.io/api/events/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/config"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager/signals"
	"sigs.k8s.io/yaml"

	"github.com/loopcar/loopcar/api/v1alpha1"
	"github.com/loopcar/loopcar/controllers"
	"github.com/loopcar/loopcar/controllers/internal/testcluster"
	"github.com/loopcar/loopcar/internal/inject"
)

var (
	check      = testcluster.Check
	eventually = testcluster.Eventually
)

// TestMain lets the test binary stand in for the operator's, so that the race detector covers the operator too.
func TestMain(m *testing.M) {
	if len(os.Args) < 2 || !strings.HasPrefix(os.Args[1], "--namespace") {
		os.Exit(m.Run())
	}
	options := controllers.NewOptions(flag.CommandLine)
	flag.String("log-level", "", "")
	flag.Parse()
	log.SetLogger(logr.FromSlogHandler(slog.Default().Handler()))
	if err := controllers.Run(signals.SetupSignalHandler(), config.GetConfigOrDie(), options); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// together runs subtests side by side. They mostly wait, so -parallel, which counts cores, should not hold them back.
func together(t *testing.T, tests map[string]func(*testing.T)) {
	var group sync.WaitGroup
	for name, test := range tests {
		group.Go(func() { t.Run(name, test) })
	}
	group.Wait()
}

func enabled() map[string]string { return map[string]string{inject.Label: inject.Enabled} }

// scene is one namespace of a cluster, and one policy in it.
type scene struct {
	*testcluster.Cluster
	t         testing.TB
	namespace string
	policy    string
}

func newScene(t testing.TB, c *testcluster.Cluster, namespaceLabels map[string]string) scene {
	return scene{c, t, c.Namespace(t, namespaceLabels), "policy"}
}

func (s scene) named(policy string) scene {
	s.policy = policy
	return s
}

// apply sets the policy's spec.
func (s scene) apply(spec string) {
	s.t.Helper()
	manifest := fmt.Sprintf("{apiVersion: %s, kind: LoopPolicy, metadata: {name: %s}, spec: %s}", v1alpha1.GroupVersion, s.policy, spec)
	policy := &v1alpha1.LoopPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: s.namespace, Name: s.policy}}
	check(s.t, s.Patch(s.t.Context(), policy, client.RawPatch(types.ApplyPatchType, []byte(manifest)), client.FieldOwner("test")))
}

// patch merges YAML into an object.
func (s scene) patch(object client.Object, change string) {
	s.t.Helper()
	data, err := yaml.YAMLToJSON([]byte(change))
	check(s.t, err)
	check(s.t, s.Patch(s.t.Context(), object, client.RawPatch(types.MergePatchType, data)))
}

func (s scene) get() *v1alpha1.LoopPolicy {
	s.t.Helper()
	var policy v1alpha1.LoopPolicy
	check(s.t, s.Get(s.t.Context(), client.ObjectKey{Namespace: s.namespace, Name: s.policy}, &policy))
	return &policy
}

// await waits for a status of the current generation that satisfies the condition.
func (s scene) await(what string, holds func(v1alpha1.LoopPolicyStatus) bool) (status v1alpha1.LoopPolicyStatus) {
	s.t.Helper()
	eventually(s.t, func() error {
		policy := s.get()
		if status = policy.Status; status.ObservedGeneration != policy.Generation || !holds(status) {
			return fmt.Errorf("want %s, have %+v", what, status)
		}
		return nil
	})
	return status
}

// awaitReady waits until all of n pods are well.
func (s scene) awaitReady(n int32) v1alpha1.LoopPolicyStatus {
	s.t.Helper()
	return s.await(fmt.Sprint(n, " ready pods"), func(status v1alpha1.LoopPolicyStatus) bool {
		return verdicts(status) == "True True True" && len(status.Problems) == 0 &&
			status.Pods == v1alpha1.PodCounts{Selected: n, Injected: n, Updated: n, Healthy: n}
	})
}

// verdicts returns the statuses of Applied, Healthy and Ready.
func verdicts(status v1alpha1.LoopPolicyStatus) string {
	return fmt.Sprint(condition(status, "Applied").Status, " ", condition(status, "Healthy").Status, " ", condition(status, "Ready").Status)
}

func condition(status v1alpha1.LoopPolicyStatus, kind string) metav1.Condition {
	if c := meta.FindStatusCondition(status.Conditions, kind); c != nil {
		return *c
	}
	return metav1.Condition{}
}

// events returns the reason of each time that an Event was raised in the namespace.
func (s scene) events() (reasons []string) {
	s.t.Helper()
	var list eventsv1.EventList
	check(s.t, s.List(s.t.Context(), &list, client.InNamespace(s.namespace)))
	for _, e := range list.Items {
		if reasons = append(reasons, e.Reason); e.Series != nil {
			reasons = append(reasons, e.Reason)
		}
	}
	return reasons
}

// awaitPolls waits for n more polls of a sidecar.
func awaitPolls(t testing.TB, sidecar *testcluster.Sidecar, n int) {
	t.Helper()
	want := sidecar.Polls() + n
	eventually(t, func() error {
		if have := sidecar.Polls(); have < want {
			return fmt.Errorf("%d polls of %d", have, want)
		}
		return nil
	})
}
