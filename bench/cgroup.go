package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// cgroup is the directory of a control group with a limit of 100m: 10 ms of CPU in every 100.
type cgroup string

func newCgroup() (cgroup, error) {
	parent, file, quota := "/sys/fs/cgroup/cpu", "cpu.cfs_quota_us", "10000"
	if _, err := os.Stat("/sys/fs/cgroup/cgroup.controllers"); err == nil {
		parent, file, quota = "/sys/fs/cgroup", "cpu.max", "10000 100000"
	}
	dir, err := os.MkdirTemp(parent, "loopcar-bench-")
	if err != nil {
		return "", err
	}
	if err := os.WriteFile(filepath.Join(dir, file), []byte(quota), 0); err != nil {
		return "", errors.Join(fmt.Errorf("%s offers no cpu controller: %w", parent, err), os.Remove(dir))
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
