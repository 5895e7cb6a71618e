package traffic

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/loopcar/loopcar/internal/test/netns"
	"github.com/loopcar/loopcar/internal/test/prereq"
	"github.com/loopcar/loopcar/sidecar/health"
)

func TestWorkersFollowTheCPUQuota(t *testing.T) {
	b := one(t, waiting, inbound)
	group := b.newCgroup("cpu")
	group.limitCPU(1500)
	b.startWith(launch{cgroup: group})
	serve(b.listen(appPort), echo)
	conn := b.echoing(appPort)
	for _, c := range []struct{ millicores, workers int }{{1500, 2}, {500, 1}, {2000, 2}, {0, 1}} {
		group.limitCPU(c.millicores)
		b.awaitHealth(fmt.Sprint(c.workers, " workers"), func(r health.Report) bool { return len(r.Loops) == c.workers })
		b.check(ping(conn))
	}
}

func TestThrottlingIsReportedAndIsNotDeath(t *testing.T) {
	b := one(t, busy, inbound)
	group := b.newCgroup("cpu")
	group.limitCPU(50)
	b.startWith(launch{cgroup: group})
	serve(b.listen(appPort), echo)
	var done atomic.Bool
	defer done.Store(true)
	var load errgroup.Group
	for _, conn := range b.dialAll(net.Dialer{}, appPort, 64) {
		load.Go(func() (err error) {
			for s := new(stream); err == nil && !done.Load(); {
				err = bounce(conn, s, 16*kib)
			}
			return err
		})
	}
	b.awaitProblem(health.CPUThrottled)
	for range 10 {
		_, err := b.sidecar.get(health.PathLive)
		b.check(err)
		if r := b.health(); hasProblem(r, health.LoopStalled) || r.CPUThrottledSeconds == 0 {
			b.Fatalf("throttled for %v s, with problems %v; want throttling and no stall", r.CPUThrottledSeconds, r.Problems)
		}
		time.Sleep(300 * time.Millisecond)
	}
	done.Store(true)
	b.check(load.Wait())
}

func TestStalledReadersFitTheMemoryLimit(t *testing.T) {
	t.Parallel()
	// The first is the default limit, and the second that of a Guaranteed pod.
	for _, limit := range []int{512 * mib, 256 * mib} {
		t.Run(fmt.Sprint(limit/mib, "Mi"), func(t *testing.T) {
			b := one(t, heavy, inbound)
			group := b.newCgroup("memory")
			group.limitMemory(limit)
			b.startWith(launch{cgroup: group})
			// One slot is left for the client that does read.
			readers := min(5000, b.health().Connections.Limit-1)
			if limit == 512*mib && readers < 5000 {
				b.Fatalf("the default limit holds only %d connections", readers)
			}
			conns := b.stallReaders(readers)
			used := group.memory()
			b.Logf("%d stalled readers take %d MiB, socket buffers included", readers, used/mib)
			if !b.sidecar.Running() || used > limit {
				b.Fatalf("running: %v, with %d MiB of %d", b.sidecar.Running(), used/mib, limit/mib)
			}
			b.awaitConnections(readers, 0)
			client, server := b.connect(b.listen(appPort + 1))
			b.check(transfer(server, client, 4*mib))
			for i := 0; i < readers; i += 500 {
				_, err := receive(conns[i], new(stream), 256*kib)
				b.check(err)
			}
		})
	}
}

// Closed, its socket would keep the bytes where no limit counts them.
func TestAFinishedConnectionCountsUntilItsBytesHaveLeft(t *testing.T) {
	const reply = 2000
	b := one(t, light, inbound)
	group := b.newCgroup("memory")
	group.limitMemory(256 * mib)
	b.startWith(launch{cgroup: group})
	l := b.listen(appPort)
	client, server := b.dialAll(receiveBuffer(1), appPort, 1)[0], b.accept(l)
	b.check(client.CloseWrite())
	b.ends(server, "end")
	b.check(errors.Join(send(server, new(stream), reply), server.Close()))
	b.awaitPort(appPort, "the whole reply", func(p health.Port) bool { return p.ResponseBytes == reply })
	// This one is served after the first one's end has reached the loop.
	laterClient, laterServer := b.connect(l)
	b.check(transfer(laterServer, laterClient, 1))
	b.awaitConnections(2, 0)
	if got, err := receive(client, new(stream), endless); got != reply || ending(err) != "end" {
		b.Errorf("the client got %d bytes, then %v", got, err)
	}
	b.awaitClosed(health.ClosedFinished, 1)
}

func receiveBuffer(bytes int) net.Dialer {
	return net.Dialer{Control: func(_, _ string, raw syscall.RawConn) (err error) {
		return errors.Join(raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVBUF, bytes) }), err)
	}}
}

// stallReaders makes clients that do not read, and returns when their server can write no more.
func (b *bed) stallReaders(n int) (conns []*net.TCPConn) {
	b.Helper()
	// The test's own buffers are small, or they would put the whole machine's TCP under memory pressure.
	small := receiveBuffer(4 * kib)
	var written atomic.Int64
	serve(b.listen(appPort), func(conn *net.TCPConn) {
		for s, err := new(stream), conn.SetWriteBuffer(16*kib); err == nil; written.Add(1) {
			err = send(conn, s, 16*kib)
		}
	})
	for len(conns) < n {
		conns = append(conns, b.dialAll(small, appPort, min(500, n-len(conns)))...)
	}
	netns.Eventually(b, func() error {
		before := written.Load()
		if time.Sleep(time.Second); written.Load() != before {
			return errors.New("the server can still write")
		}
		return nil
	})
	return conns
}

func TestALowDescriptorLimitIsNeverReached(t *testing.T) {
	each(t, light, proxied, func(b *bed) {
		b.startWith(launch{descriptors: 256})
		serve(b.listen(appPort), echo)
		var served []*net.TCPConn
		for range 200 {
			if conn, err := b.from.Dial(b.address(appPort)); err == nil && ping(b.keep(conn, nil)) == nil {
				served = append(served, conn)
			}
		}
		b.sidecar.admin.CloseIdleConnections()
		if c := b.health().Connections; len(served) < 32 || c.Active != len(served) || int(c.Rejected) != 200-len(served) {
			b.Fatalf("%d served; connections %+v", len(served), c)
		}
		for _, conn := range served {
			b.check(ping(conn))
			abort(conn)
		}
		b.awaitConnections(0, 0)
		b.echoing(appPort)
	})
}

func TestRunningOutOfDescriptors(t *testing.T) {
	each(t, light, shielded, func(b *bed) {
		b.startWith(launch{descriptors: 1024})
		serve(b.listen(appPort), echo)
		open := b.echoing(appPort)
		b.limitDescriptors(3)
		for range 20 {
			// They may wait or be reset.
			if conn, err := b.from.Dial(b.address(appPort)); err == nil {
				b.keep(conn, nil)
			}
		}
		b.awaitProblem(health.AcceptFailing)
		before := b.cpuTime()
		time.Sleep(time.Second)
		if used := b.cpuTime() - before; used > 100*time.Millisecond {
			b.Errorf("the sidecar spins: %v of CPU in a second", used)
		}
		b.check(ping(open))
		b.limitDescriptors(1024)
		// The sidecar may have fitted its connection limit to the low one meanwhile.
		b.awaitHealth("room for connections", func(r health.Report) bool { return r.Connections.Limit > 100 })
		b.echoing(appPort)
	})
}

// limitDescriptors changes the running sidecar's soft limit, as its own user may.
func (b *bed) limitDescriptors(n int) {
	b.Helper()
	cmd := exec.Command(prereq.Program(b, "prlimit"), "--pid", strconv.Itoa(b.sidecar.Pid), fmt.Sprintf("--nofile=%d:", n))
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: sidecarUser}
	_, err := b.pod.Output(cmd)
	b.check(err)
}

func (b *bed) cpuTime() time.Duration {
	b.Helper()
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", b.sidecar.Pid))
	b.check(err)
	var user, system int
	_, err = fmt.Sscan(strings.Join(strings.Fields(string(stat))[13:15], " "), &user, &system)
	b.check(err)
	return time.Duration(user+system) * 10 * time.Millisecond
}
