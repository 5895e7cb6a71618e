// Package prereq lets a test say what it needs of the machine. A test that
// lacks it is skipped with the cause, or fails when CI=true, so that a green
// CI run has skipped nothing.
package prereq

import (
	"os"
	"os/exec"
	"testing"
)

// Root stops the test unless it runs as root.
func Root(t testing.TB) {
	t.Helper()
	if os.Geteuid() != 0 {
		Missing(t, "root")
	}
}

// Program returns the path of a program on PATH, or stops the test.
func Program(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		Missing(t, name+" on PATH")
	}
	return path
}

// Missing stops the test for want of what.
func Missing(t testing.TB, what string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf("needs %s, and CI may skip nothing", what)
	}
	t.Skipf("needs %s", what)
}
