// Package program builds and runs real programs on loopback.
package program

import (
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"
	"time"
)

// Build returns the path of one of this module's commands, built as it ships.
func Build(t testing.TB, name string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	cmd := exec.Command("go", "build", "-trimpath", "-ldflags=-s", "-o", path, "github.com/loopcar/loopcar/cmd/"+name)
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("building %s: %v\n%s", name, err, out)
	}
	return path
}

// Start runs a program until the test ends, and shows its output if the test fails.
func Start(t testing.TB, path string, args ...string) *exec.Cmd {
	t.Helper()
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	cmd := exec.CommandContext(t.Context(), path, args...)
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = cmd.Wait() // the end of the test has killed it
		if out, _ := os.ReadFile(log.Name()); t.Failed() {
			t.Logf("%s wrote:\n%s", filepath.Base(path), out[max(0, len(out)-4096):])
		}
	})
	return cmd
}

// FreePort returns a port for a program to listen on. It lies below the
// ephemeral range, so that no connection can take it in the meantime.
func FreePort(t testing.TB) string {
	t.Helper()
	for range 100 {
		port := strconv.Itoa(20000 + rand.IntN(10000))
		if l, err := net.Listen("tcp", ":"+port); err == nil {
			l.Close()
			return port
		}
	}
	t.Fatal("no port is free")
	return ""
}

// Serve handles each connection to a loopback port, which it returns, until the test ends.
func Serve(t testing.TB, handle func(net.Conn) error) string {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { l.Close() })
	go Accept(l, handle)
	return strconv.Itoa(l.Addr().(*net.TCPAddr).Port)
}

// Accept handles each connection until the listener is closed.
func Accept(l net.Listener, handle func(net.Conn) error) {
	for {
		conn, err := l.Accept()
		if err != nil {
			return
		}
		go func() { _ = handle(conn) }() // the client sees a failure
	}
}

// Get returns the body at a path of a loopback port.
func Get(port, path string) ([]byte, error) {
	response, err := (&http.Client{Timeout: 30 * time.Second}).Get("http://127.0.0.1:" + port + path)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s answered %s: %s", path, response.Status, body)
	}
	return body, err
}

// GetJSON decodes what Get returns.
func GetJSON[T any](port, path string) (answer T, err error) {
	body, err := Get(port, path)
	if err == nil {
		err = json.Unmarshal(body, &answer)
	}
	return answer, err
}
