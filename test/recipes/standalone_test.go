package recipes_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/loopcar/loopcar/internal/test/checksum"
	"github.com/loopcar/loopcar/internal/test/netns"
	"github.com/loopcar/loopcar/internal/test/program"
	"github.com/loopcar/loopcar/internal/test/recipes"
	"github.com/loopcar/loopcar/sidecar/health"
)

// The other recipes need a cluster, and are in test/e2e.
func TestRunWithoutKubernetes(t *testing.T) {
	sidecar, path := program.Build(t, "loopcar-sidecar"), filepath.Join(t.TempDir(), "loopcar.yaml")
	admin, route := program.FreePort(t), program.FreePort(t)
	file := strings.NewReplacer("db.example.com", "127.0.0.1", "5432", program.Serve(t, checksum.Serve), "6432", route).Replace(recipes.YAML(t, "../..", recipes.Standalone))
	save := func(text string) {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	await := func(revision string, active, pending int) {
		t.Helper()
		netns.Eventually(t, func() error {
			r, err := program.GetJSON[health.Report](admin, health.PathHealth)
			if err == nil && (r.Revision != revision || r.Connections.Active != active || r.Connections.Pending != pending || len(r.Problems) > 0) {
				err = fmt.Errorf("revision %q, %+v, %v", r.Revision, r.Connections, r.Problems)
			}
			return err
		})
	}
	save(file)
	process := program.Start(t, sidecar, "--config", path, "--admin-address", "127.0.0.1:"+admin)
	await("first", 0, 0)

	for range 90 {
		conn, err := checksum.Dial("127.0.0.1:" + route)
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
	}
	late := make(chan error, 1)
	go func() { late <- checksum.Once("127.0.0.1:"+route, 1024) }()
	await("first", 90, 1)

	save(strings.NewReplacer("first", "second", "max: 90", "max: 91\n  drainTimeout: 10ms").Replace(file))
	if err := <-late; err != nil {
		t.Errorf("the client that waited: %v", err)
	}
	await("second", 90, 0)

	process.Process.Signal(syscall.SIGTERM)
	if err := process.Wait(); err != nil {
		t.Errorf("after SIGTERM: %v", err)
	}

	help, _ := exec.Command(sidecar, "--help").CombinedOutput()
	flags := regexp.MustCompile(`(?m)^  --?([a-z-]+)`).FindAllSubmatch(help, -1)
	if len(flags) == 0 {
		t.Errorf("no flags in\n%s", help)
	}
	for _, flag := range flags {
		if !strings.Contains(recipes.Text(t, "../..", recipes.Standalone), "`--"+string(flag[1])) {
			t.Errorf("the recipe leaves out --%s", flag[1])
		}
	}
}
