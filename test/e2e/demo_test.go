//go:build e2e

package e2e

import (
	"encoding/json"
	"os"
	"testing"

	"github.com/loopcar/loopcar/sidecar/config"
	"github.com/loopcar/loopcar/sidecar/health"
)

// The script checks its own claims, the 2 s and 5 s among them. This adds what only a sidecar's loopback tells.
func testDemo(t *testing.T) {
	ns := namespace{t, "demo"}
	defer func() {
		if t.Failed() {
			ns.describe()
		}
		run(t, "kubectl delete namespace demo --ignore-not-found --wait=false")
	}()
	t.Log(run(t, "hack/demo/scenario.sh %s", chart))

	for _, p := range ns.pods() {
		var inForce config.Config
		answer := run(t, "nsenter --net --target %d curl --silent --fail http://127.0.0.1:%d%s", p.sidecarPID(), config.AdminPort, health.PathConfig)
		must(t, json.Unmarshal([]byte(answer), &inForce))
		if inForce.Threads.Workers != 3 || inForce.Loop.RebuildThreshold != 256 || inForce.Queues.MaxPendingTasks != 1024 {
			t.Errorf("pod %s runs with %s", p.Name, answer)
		}
	}
}

func testImages(t *testing.T) {
	image, err := os.Stat("bin/images/loopcar-sidecar.tar")
	must(t, err)
	if image.Size() >= 12e6 {
		t.Errorf("the sidecar's image has %d bytes, which is not under 12 MB", image.Size())
	}
}
