package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// cpusVariable lists the machine's CPUs, and tells the harness that it has been isolated.
const cpusVariable = "LOOPCAR_BENCH_CPUS"

// isolate restarts the harness on the first CPU, in a network namespace of its
// own. In the restarted process it returns the CPUs that it had at first.
func isolate() (cpus []string, err error) {
	if list := os.Getenv(cpusVariable); list != "" {
		return strings.Split(list, ","), ip(0, "link set lo up")
	}
	runtime.LockOSThread()
	var allowed unix.CPUSet
	var files syscall.Rlimit
	if err := errors.Join(unix.SchedGetaffinity(0, &allowed), syscall.Getrlimit(unix.RLIMIT_NOFILE, &files)); err != nil {
		return nil, err
	}
	for cpu := 0; len(cpus) < allowed.Count(); cpu++ {
		if allowed.IsSet(cpu) {
			cpus = append(cpus, strconv.Itoa(cpu))
		}
	}
	if len(cpus) < 2 {
		return nil, errors.New("the benchmark needs two CPUs")
	}
	// Enough for six descriptors a connection, which io.Copy takes.
	files.Max = min(files.Max, 1<<16)
	files.Cur = files.Max
	taskset, err := exec.LookPath("taskset")
	if err := errors.Join(err, syscall.Setrlimit(unix.RLIMIT_NOFILE, &files), unix.Unshare(unix.CLONE_NEWNET)); err != nil {
		return nil, fmt.Errorf("isolating the benchmark, which needs root: %w", err)
	}
	env := append(os.Environ(), cpusVariable+"="+strings.Join(cpus, ","))
	return nil, syscall.Exec(taskset, append([]string{"taskset", "--cpu-list", cpus[0]}, os.Args...), env)
}

// inNamespaceOf returns the words that run a command in a process's network namespace.
func inNamespaceOf(pid int) []string {
	return []string{"nsenter", "--target", strconv.Itoa(pid), "--net"}
}

// ip runs commands of ip in a process's network namespace, or with 0 in ours.
func ip(pid int, commands ...string) error {
	args := []string{"ip", "-batch", "-"}
	if pid != 0 {
		args = append(inNamespaceOf(pid), args...)
	}
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Stdin = strings.NewReader(strings.Join(commands, "\n") + "\n")
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("ip: %w: %s", err, output)
	}
	return nil
}

// cpuTimes is the scheduler's count of the time that each process has run, all threads together.
type cpuTimes map[int]time.Duration

// readCPUTimes asks every process, kernel threads too, since /proc/stat counts only hundredths of a second.
func readCPUTimes() (cpuTimes, error) {
	entries, err := os.ReadDir("/proc")
	times := cpuTimes{}
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		var spent unix.Timespec
		// The clock's number is the one that clock_getcpuclockid(3) makes.
		if err == nil && unix.ClockGettime(int32(^pid<<3|2), &spent) == nil {
			times[pid] = time.Duration(spent.Nano())
		}
	}
	return times, err
}

func (t cpuTimes) since(earlier cpuTimes, pid int) (process, machine time.Duration) {
	for each, spent := range t {
		machine += spent - earlier[each]
	}
	return t[pid] - earlier[pid], machine
}

// field returns what follows a key on its line of a file in /proc or /sys.
func field(path, key string) (string, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	for line := range strings.Lines(string(text)) {
		if value, ok := strings.CutPrefix(line, key); ok {
			return strings.Trim(value, ": \t\n"), nil
		}
	}
	return "", fmt.Errorf("%s has no %s", path, key)
}

func number(path, key string) (float64, error) {
	value, err := field(path, key)
	if err != nil {
		return 0, err
	}
	return strconv.ParseFloat(strings.TrimSuffix(value, " kB"), 64)
}

func residentMiB(pid int) (float64, error) {
	kib, err := number(fmt.Sprintf("/proc/%d/smaps_rollup", pid), "Rss")
	return kib / 1024, err
}
