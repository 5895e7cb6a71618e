package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// limit is a controller's setting, as cgroup v1 and v2 spell it.
type limit struct{ controller, v1File, v1Value, v2File, v2Value string }

var (
	// cpu100m is 10 ms of CPU in every 100.
	cpu100m = &limit{"cpu", "cpu.cfs_quota_us", "10000", "cpu.max", "10000 100000"}
	// memory512Mi is the chart's default for the sidecar.
	memory512Mi = &limit{"memory", "memory.limit_in_bytes", "512M", "memory.max", "512M"}
)

// cgroup is the directory of a control group with one limit.
type cgroup string

func newCgroup(l *limit) (cgroup, error) {
	parent, file, value := "/sys/fs/cgroup/"+l.controller, l.v1File, l.v1Value
	if _, err := os.Stat("/sys/fs/cgroup/cgroup.controllers"); err == nil {
		parent, file, value = "/sys/fs/cgroup", l.v2File, l.v2Value
	}
	dir, err := os.MkdirTemp(parent, "loopcar-bench-")
	if err != nil {
		return "", err
	}
	if err := os.WriteFile(filepath.Join(dir, file), []byte(value), 0); err != nil {
		return "", errors.Join(fmt.Errorf("%s offers no %s controller: %w", parent, l.controller, err), os.Remove(dir))
	}
	return cgroup(dir), nil
}

// enter returns the words that run a command inside the group, so that it sees its limit from the start.
func (c cgroup) enter() []string {
	return []string{"sh", "-c", `echo $$ >"$0/cgroup.procs" && exec "$@"`, string(c)}
}

// periods counts the periods in which the group ran, and those in which it was throttled.
func (c cgroup) periods() (all, throttled float64, err error) {
	if c == "" {
		return 0, 0, nil
	}
	stat := filepath.Join(string(c), "cpu.stat")
	all, errAll := number(stat, "nr_periods")
	throttled, err = number(stat, "nr_throttled")
	return all, throttled, errors.Join(errAll, err)
}
