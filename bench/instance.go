package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/loopcar/loopcar/bench/internal/load"
	"github.com/loopcar/loopcar/sidecar/health"
)

// instance is a running subject. Each has a backend and ports of its own, so
// that none inherits another's connections in TIME_WAIT.
type instance struct {
	site
	pid      int    // 0 without a proxy
	cpuGroup cgroup // empty without a CPU limit
	readyIn  time.Duration
	undo     []func()
}

func (in *instance) stop() {
	for _, undo := range slices.Backward(in.undo) {
		undo()
	}
}

func (l *lab) start(s subject) (_ *instance, err error) {
	in := &instance{}
	defer func() {
		if err != nil {
			err = in.explain(err)
			in.stop()
		}
	}()
	if in.dir, err = os.MkdirTemp(l.dir, ""); err != nil {
		return nil, err
	}
	backend, err := l.startBackend(in, s)
	if err != nil {
		return nil, fmt.Errorf("backend: %w", err)
	}
	if s.command != nil {
		if err := l.startProxy(in, s, backend); err != nil {
			return nil, err
		}
	}
	if s.idle > 0 {
		return in, in.hold(s.idle)
	}
	return in, nil
}

func (l *lab) startBackend(in *instance, s subject) (pid int, err error) {
	host, namespaces := netip.AddrFrom4([4]byte{127, 0, 0, 1}), uintptr(0)
	if s.inPod {
		l.pods++
		host, namespaces = netip.AddrFrom4([4]byte{198, 18, l.pods, 2}), syscall.CLONE_NEWNET // reserved for benchmarks
	}
	l.port += 3
	in.target, in.listen, in.admin = netip.AddrPortFrom(host, l.port), netip.AddrPortFrom(host, l.port+1), netip.AddrPortFrom(host, l.port+2)
	if s.inPod || s.command == nil {
		in.listen = in.target
	}
	if pid, err = in.spawn(namespaces, programDir+"backend", fmt.Sprint("0.0.0.0:", l.port)); err != nil {
		return 0, err
	}
	if s.inPod {
		device, gateway := fmt.Sprint("pod", l.pods), host.Prev()
		err = errors.Join(
			ip(0, fmt.Sprintf("link add %s up type veth peer name eth0 netns %d", device, pid), fmt.Sprintf("address add %v/24 dev %s", gateway, device)),
			ip(pid, "link set lo up", "link set eth0 up", fmt.Sprintf("address add %v/24 dev eth0", host), fmt.Sprint("route add default via ", gateway)))
		if err != nil {
			return 0, err
		}
	}
	return pid, await(pid, func() error { return probe(in.target) })
}

func (l *lab) startProxy(in *instance, s subject, backend int) error {
	args, err := s.command(in.site)
	if err != nil {
		return err
	}
	cpus := l.cpus[1:2]
	if s.twoCores {
		cpus = l.cpus[len(l.cpus)-2:] // With only two, one is the load's.
	}
	args = append([]string{"taskset", "--cpu-list", strings.Join(cpus, ",")}, args...)
	if s.inPod {
		args = append(inNamespaceOf(backend), args...)
	}
	if s.limit != nil {
		group, err := newCgroup(s.limit)
		if err != nil {
			return err
		}
		in.undo = append(in.undo, func() { os.Remove(string(group)) })
		args = append(group.enter(), args...)
		if s.limit == cpu100m {
			in.cpuGroup = group
		}
	}

	began := time.Now()
	if in.pid, err = in.spawn(0, args...); err != nil {
		return err
	}
	if s.isSidecar {
		if err := await(in.pid, func() error { _, err := in.get("/readyz"); return err }); err != nil {
			return err
		}
	}
	if err := await(in.pid, func() error { return probe(in.listen) }); err != nil {
		return err
	}
	in.readyIn = time.Since(began)
	if s.isSidecar {
		return await(in.pid, in.checkRelayed)
	}
	return nil
}

// spawn starts a process that dies with the instance, or with the harness.
func (in *instance) spawn(namespaces uintptr, args ...string) (pid int, err error) {
	output, err := os.OpenFile(filepath.Join(in.dir, "output"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return 0, err
	}
	defer output.Close()
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Stdout, cmd.Stderr = output, output
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: namespaces, Pdeathsig: syscall.SIGKILL}
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	in.undo = append(in.undo, func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait() // It reports the kill.
	})
	return cmd.Process.Pid, nil
}

// idleAfter outlasts the sidecar's one look at a connection, 2 s after its last traffic.
const idleAfter = 3 * time.Second

// hold keeps n connections open, each of which has carried one request.
func (in *instance) hold(n int) error {
	client, err := load.Open(in.listen, load.Pattern{Connections: n})
	if err != nil {
		return err
	}
	in.undo = append(in.undo, client.Close)
	time.Sleep(idleAfter)
	return nil
}

// checkHeld makes sure that the proxy still has both sockets of n connections.
func (in *instance) checkHeld(n int) error {
	open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", in.pid))
	if err == nil && len(open) < 2*n {
		return fmt.Errorf("only %d descriptors are open for %d connections", len(open), n)
	}
	return err
}

// checkRelayed makes sure that traffic passes through the sidecar, which it
// would not if capture had failed. It reads what a cluster's monitoring would.
func (in *instance) checkRelayed() error {
	body, err := in.get("/health")
	if err != nil {
		return err
	}
	var report health.Report
	if err := json.Unmarshal(body, &report); err != nil {
		return err
	}
	if report.Connections.Accepted == 0 {
		return fmt.Errorf("traffic bypassed the sidecar, whose problems are %v", report.Problems)
	}
	_, err = in.get("/metrics")
	return err
}

func (in *instance) get(path string) ([]byte, error) {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: 5 * time.Second}
	response, err := client.Get("http://" + in.admin.String() + path)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s: %s", path, response.Status)
	}
	return io.ReadAll(response.Body)
}

// explain adds the last line that the instance printed.
func (in *instance) explain(err error) error {
	output, _ := os.ReadFile(filepath.Join(in.dir, "output")) // There is none if nothing started.
	lines := strings.Split(strings.TrimSpace(string(output)), "\n")
	if last := lines[len(lines)-1]; last != "" {
		return fmt.Errorf("%w; it last printed %q", err, last)
	}
	return err
}

func probe(addr netip.AddrPort) error {
	client, err := load.Open(addr, pingPong)
	if err == nil {
		client.Close()
	}
	return err
}

// await repeats check until it passes, for as long as a child process lives.
func await(pid int, check func() error) error {
	for began := time.Now(); ; time.Sleep(time.Millisecond) {
		if err := check(); err == nil || time.Since(began) > 15*time.Second {
			return err
		}
		var exit unix.Siginfo
		if unix.Waitid(unix.P_PID, pid, &exit, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil) == nil && exit.Signo != 0 {
			return errors.New("the process exited")
		}
	}
}
