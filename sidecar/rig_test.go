package sidecar

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/loopcar/loopcar/internal/test/program"
	"github.com/loopcar/loopcar/sidecar/health"
)

// A rig is a sidecar in the test's process, with an echo server to route to.
// In its configuration files, ROUTE stands for a route from port to that server.
type rig struct {
	*testing.T
	options           Options
	admin, port, echo string
	revisions         int
}

func newRig(t *testing.T) *rig {
	r := &rig{T: t, admin: program.FreePort(t), port: program.FreePort(t)}
	r.echo = program.Serve(t, func(c net.Conn) error {
		defer c.Close()
		_, err := io.Copy(c, c)
		return err
	})
	r.options = Options{ConfigFile: filepath.Join(t.TempDir(), "config.yaml"), AdminAddress: "127.0.0.1:" + r.admin, Log: t.Output()}
	return r
}

func route(name, host, port, targetHost, targetPort string) string {
	return fmt.Sprintf("{name: %s, listen: {host: %q, port: %s}, target: {host: %q, port: %s}}", name, host, port, targetHost, targetPort)
}

// write replaces the file, and returns its revision.
func (r *rig) write(text string) string {
	r.Helper()
	r.revisions++
	revision := fmt.Sprint("r", r.revisions)
	text = strings.ReplaceAll(text, "ROUTE", route("echo", "127.0.0.1", r.port, "", r.echo)) + "\nrevision: " + revision
	draft := r.options.ConfigFile + ".new"
	if err := os.WriteFile(draft, []byte(text), 0o600); err != nil {
		r.Fatal(err)
	}
	if err := os.Rename(draft, r.options.ConfigFile); err != nil {
		r.Fatal(err)
	}
	return revision
}

func (r *rig) start(text string) health.Report {
	r.Helper()
	r.write(text)
	ctx, stop := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	go func() { ended <- Run(ctx, r.options) }()
	r.Cleanup(func() {
		stop()
		if err := <-ended; err != nil {
			r.Error(err)
		}
	})
	return r.await("an answer", func(health.Report) bool { return true })
}

func (r *rig) edit(text string) health.Report {
	r.Helper()
	revision := r.write(text)
	return r.await("revision "+revision, func(h health.Report) bool { return h.Revision == revision })
}

func (r *rig) await(what string, holds func(health.Report) bool) (report health.Report) {
	r.Helper()
	var err error
	for deadline := time.Now().Add(30 * time.Second); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		if report, err = program.GetJSON[health.Report](r.admin, health.PathHealth); err == nil && holds(report) {
			return report
		}
	}
	r.Fatalf("waited in vain for %s: %+v, %v", what, report, err)
	return report
}

func (r *rig) awaitProblem(reason health.Reason, naming string) health.Report {
	r.Helper()
	return r.await(fmt.Sprintf("%s naming %q", reason, naming), func(h health.Report) bool {
		return slices.ContainsFunc(h.Problems, func(p health.Problem) bool { return p.Reason == reason && strings.Contains(p.Message, naming) })
	})
}

func (r *rig) dial(host, port string) net.Conn {
	r.Helper()
	c, err := net.Dial("tcp", net.JoinHostPort(host, port))
	if err != nil {
		r.Fatal(err)
	}
	r.Cleanup(func() { c.Close() })
	c.SetDeadline(time.Now().Add(time.Minute))
	return c
}

type listener struct {
	Inode   uint64
	Backlog uint32
}

// listener finds the route's socket among the process's descriptors.
func (r *rig) listener() listener {
	r.Helper()
	const tcpListen = 10
	entries, _ := os.ReadDir("/proc/self/fd")
	for _, entry := range entries {
		fd, _ := strconv.Atoi(entry.Name())
		name, _ := unix.Getsockname(fd)
		addr, ok := name.(*unix.SockaddrInet4)
		info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
		var stat unix.Stat_t
		if ok && strconv.Itoa(addr.Port) == r.port && err == nil && info.State == tcpListen && unix.Fstat(fd, &stat) == nil {
			return listener{stat.Ino, info.Sacked} // which for a listener is its backlog
		}
	}
	r.Fatal("the route has no listener")
	return listener{}
}

func (r *rig) echoes(c net.Conn) {
	r.Helper()
	answer := make([]byte, 4)
	io.WriteString(c, "ping")
	if _, err := io.ReadFull(c, answer); err != nil || string(answer) != "ping" {
		r.Fatalf("got %q, %v", answer, err)
	}
}

func (r *rig) refuses(host, port string) {
	r.Helper()
	if c, err := net.Dial("tcp", net.JoinHostPort(host, port)); err == nil {
		c.Close()
		r.Fatalf("something listens on %s:%s", host, port)
	}
}
