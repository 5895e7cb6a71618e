//go:build e2e

// Package e2e tests Loopcar on a real cluster, with the images that the
// Dockerfile builds. The test binary starts the cluster and runs itself again on
// its node, where it can reach pods and signal their processes.
//
// With KEEP=1 the cluster stays afterwards, and one that is running is used as it is.
package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/loopcar/loopcar/internal/test/prereq"
)

const onNode = "LOOPCAR_E2E_ON_NODE"

// TestCluster's phases share the one operator that a cluster can have, so they run in order.
func TestCluster(t *testing.T) {
	prereq.Root(t)
	connect(t)
	for _, phase := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"Images", testImages},
		{"Demo", testDemo},
		{"Pods", testPods},
		{"Operator", testOperator},
		{"Kustomize", testKustomize},
	} {
		t.Run(phase.name, phase.run)
	}
}

func testPods(t *testing.T) {
	installChart(t)
	// Most of this one's 10 s are the kubelet's, so it has the node to itself.
	t.Run("JobWithOpenSocketCompletes", testJobWithOpenSocketCompletes)
	for name, test := range map[string]func(*testing.T){
		"InitContainersUseTheNetwork":     testInitContainersUseTheNetwork,
		"AppOutlivesItsDeletion":          testAppOutlivesItsDeletion,
		"ClosedPortIsNeverReady":          testClosedPortIsNeverReady,
		"PodAtItsLimitPassesProbes":       testPodAtItsLimitPassesProbes,
		"ServiceKeepsTheClientsAddress":   testServiceKeepsTheClientsAddress,
		"UnsuitablePodsAreLeftAlone":      testUnsuitablePodsAreLeftAlone,
		"NewerFieldsSurvive":              testNewerFieldsSurvive,
		"ResubmittedPodHasOneSidecar":     testResubmittedPodHasOneSidecar,
		"QuotasAndLimitRangesAdmitPods":   testQuotasAndLimitRangesAdmitPods,
		"PodSecurityAdmitsPods":           testPodSecurityAdmitsPods,
		"SidecarHasOneCapabilityAndNoKey": testSidecarHasOneCapabilityAndNoKey,
		"WedgedSidecarIsRestarted":        testWedgedSidecarIsRestarted,
		"ThrottledSidecarIsLeftAlone":     testThrottledSidecarIsLeftAlone,
		"WorkersFollowTheCPULimit":        testWorkersFollowTheCPULimit,
		"StalledReadersCauseNoOOMKill":    testStalledReadersCauseNoOOMKill,
		"DeadSidecarIsBypassed":           testDeadSidecarIsBypassed,
		"DeadSidecarBlocks":               testDeadSidecarBlocks,
		"UnreachableSidecarIsReported":    testUnreachableSidecarIsReported,
		"RejectedConfigIsReported":        testRejectedConfigIsReported,
		"LostCapabilityIsReported":        testLostCapabilityIsReported,
		"OlderPodsAreReported":            testOlderPodsAreReported,
		"RollingUpdateRaisesNoAlarm":      testRollingUpdateRaisesNoAlarm,
		"SteadyStatusIsRarelyWritten":     testSteadyStatusIsRarelyWritten,
		"EditedAnnotationIsPutBack":       testEditedAnnotationIsPutBack,
		"SamplesApply":                    testSamplesApply,
		"PluginReachesRealSidecars":       testPluginReachesRealSidecars,
		"StormRecipe":                     testStormRecipe,
		"DependencyRecipe":                testDependencyRecipe,
		"RestrictedRecipe":                testRestrictedRecipe,
		"NeighboursRecipe":                testNeighboursRecipe,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t)
		})
	}
}

func TestMain(m *testing.M) {
	if os.Getenv(onNode) != "" || os.Geteuid() != 0 {
		os.Exit(m.Run())
	}
	if err := runOnNode(); err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
}

func runOnNode() error {
	if err := os.Chdir("../.."); err != nil {
		return err
	}
	// An interrupt ends the child that is running, and so leads to the cleanup.
	signal.Notify(make(chan os.Signal, 1), os.Interrupt, syscall.SIGTERM)

	keep, running := os.Getenv("KEEP") == "1", script("hack/cluster.sh status") == nil
	if running && !keep {
		return fmt.Errorf("a cluster is running: end it with 'hack/cluster.sh down', or use it with KEEP=1")
	}
	if err := script("hack/build.sh bin ./cmd/kubectl-loopcar && hack/images.sh bin/images"); err != nil {
		return err
	}
	if !keep {
		defer script("hack/cluster.sh down")
	}
	if err := script(`hack/cluster.sh status || hack/cluster.sh up
		hack/demo/image.sh | hack/cluster.sh load /dev/stdin bin/images/*.tar`); err != nil {
		return err
	}
	self, err := filepath.Abs(os.Args[0])
	if err != nil {
		return err
	}
	// The cases mostly wait, so many more run at once than there are CPUs.
	return script(`hack/cluster.sh run env "$@"`, append([]string{onNode + "=1", self, "-test.parallel=12"}, os.Args[1:]...)...)
}

func script(text string, args ...string) error {
	cmd := exec.Command("bash", append([]string{"-euo", "pipefail", "-c", text, "bash"}, args...)...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("%s: %w", text, err)
	}
	return nil
}
