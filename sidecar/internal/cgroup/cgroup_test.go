package cgroup

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/loopcar/loopcar/internal/test/prereq"
)

type tree map[string]string

func (files tree) write(t *testing.T, root string) string {
	t.Helper()
	for name, text := range files {
		path := filepath.Join(root, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text+"\n"), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return root
}

const (
	groups  = "proc/self/cgroup"
	mounts  = "proc/self/mountinfo"
	v2Mount = "30 20 0:26 / /cg rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate"
)

func TestLayouts(t *testing.T) {
	for name, c := range map[string]struct {
		files tree
		want  Usage
	}{
		"no cgroups": {},
		"v2 in a namespace": {tree{
			groups: "0::/", mounts: v2Mount, "cg/cpu.max": "150000 100000", "cg/memory.max": "67108864",
			"cg/cpu.stat": "usage_usec 9\nnr_periods 40\nnr_throttled 10\nthrottled_usec 2500\nnr_bursts 0",
		}, Usage{1.5, 64 << 20, 40, 10, 2500 * time.Microsecond}},
		"v2 without limits": {tree{groups: "0::/", mounts: v2Mount, "cg/cpu.max": "max 100000", "cg/memory.max": "max"}, Usage{}},
		"v2 on the host, tighter above": {tree{
			groups: "0::/pods/pod:1/c", mounts: v2Mount,
			"cg/pods/pod:1/c/cpu.max": "400000 100000", "cg/pods/pod:1/cpu.max": "25000 50000", "cg/pods/cpu.max": "max 100000",
			"cg/pods/pod:1/c/memory.max": "1000", "cg/pods/memory.max": "2000",
		}, Usage{CPUQuota: 0.5, MemoryLimit: 1000}},
		"v2, moved out of the namespace": {tree{groups: "0::/../other", mounts: v2Mount, "cg/memory.max": "1000", "other/memory.max": "1"}, Usage{}},
		"v1 in a container, with its own part mounted": {tree{
			groups: "5:cpuset:/\n4:cpu,cpuacct:/pods/a\\x2db\n3:memory:/pods/a\\x2db\n0::/",
			mounts: v2Mount + "\n31 20 0:27 / /cpuset rw - cgroup cgroup rw,cpuset\n" +
				`32 20 0:28 /pods/a\134x2db /cpu\040acct ro - cgroup cgroup rw,cpu,cpuacct` + "\n" +
				`33 20 0:29 /pods/a\134x2db /memory ro - cgroup cgroup rw,memory` + "\n" +
				"34 20 0:29 /pods/a /neighbour ro - cgroup cgroup rw,memory",
			"cpu acct/cpu.cfs_quota_us": "5000", "cpu acct/cpu.cfs_period_us": "100000",
			"cpu acct/cpu.stat":            "nr_periods 7\nnr_throttled 3\nthrottled_time 900",
			"memory/memory.limit_in_bytes": "4096", "neighbour/memory.limit_in_bytes": "1", "cg/memory.max": "2",
		}, Usage{0.05, 4096, 7, 3, 900}},
		"v1 without limits": {tree{
			groups: "2:cpu,memory:/a", mounts: "32 20 0:28 / /cg rw - cgroup cgroup rw,cpu,memory",
			"cg/a/cpu.cfs_quota_us": "-1", "cg/a/cpu.cfs_period_us": "100000", "cg/a/memory.limit_in_bytes": "9223372036854771712",
		}, Usage{}},
	} {
		g := open(c.files.write(t, t.TempDir()))
		if got := g.Read(); got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
		if n := testing.AllocsPerRun(10, func() { g.Read() }); n > 0 {
			t.Errorf("%s: %v allocations in a read", name, n)
		}
		g.Close()
	}
}

func TestLimitsChangeAndCountersNeverGoBack(t *testing.T) {
	stat := func(periods, throttled int) string {
		return fmt.Sprintf("nr_periods %d\nnr_throttled %d", periods, throttled)
	}
	root := tree{
		groups: "0::/c", mounts: v2Mount,
		"cg/c/cpu.max": "max 100", "cg/c/cpu.stat": stat(0, 0), "cg/cpu.max": "max 100", "cg/cpu.stat": stat(0, 0),
	}.write(t, t.TempDir())
	g := open(root)
	defer g.Close()
	for _, step := range []struct {
		files tree
		want  Usage
	}{
		{tree{"cg/c/cpu.max": "100 100", "cg/c/cpu.stat": stat(10, 8), "cg/cpu.max": "200 100", "cg/cpu.stat": stat(10, 1)}, Usage{1, 0, 10, 8, 0}},
		{tree{"cg/c/cpu.max": "300 100", "cg/c/cpu.stat": stat(20, 8), "cg/cpu.stat": stat(20, 4)}, Usage{2, 0, 20, 11, 0}},
		{tree{"cg/c/cpu.max": "max 100", "cg/cpu.max": "max 100"}, Usage{0, 0, 20, 11, 0}},
	} {
		step.files.write(t, root)
		if got := g.Read(); got != step.want {
			t.Errorf("after %v: got %+v, want %+v", step.files, got, step.want)
		}
	}
}

// The test runs itself again inside a new cgroup, and there spins until the kernel throttles it.
func TestTheKernelsOwnFiles(t *testing.T) {
	if os.Getenv("LOOPCAR_TEST_IN_CGROUP") != "" {
		g := Open()
		for g.Read().Throttled == 0 {
			continue
		}
		if u := g.Read(); u.CPUQuota != 0.25 || u.ThrottledPeriods == 0 || u.Periods < u.ThrottledPeriods {
			t.Fatalf("got %+v", u)
		}
		return
	}
	prereq.Root(t)
	visible := locate("/", "cpu")
	if len(visible) == 0 {
		prereq.Missing(t, "a cgroup with the cpu controller")
	}
	// v2 lets only the root hold both processes and limited children.
	parent, limit := visible[len(visible)-1], tree{"cpu.max": "25000 100000"}
	if _, isV1 := membership("/", "cpu"); isV1 {
		parent, limit = visible[0], tree{"cpu.cfs_quota_us": "25000"}
	}
	dir, err := os.MkdirTemp(parent, "loopcar-test-")
	if err != nil {
		prereq.Missing(t, "a writable cgroup: "+err.Error())
	}
	t.Cleanup(func() { _ = os.Remove(dir) })
	limit.write(t, dir)
	cmd := exec.CommandContext(t.Context(), "sh", "-c", `echo $$ >"$0/cgroup.procs" && exec "$@"`,
		dir, os.Args[0], "-test.run=^"+t.Name()+"$", "-test.timeout=1m")
	cmd.Env = append(os.Environ(), "LOOPCAR_TEST_IN_CGROUP=1")
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}
