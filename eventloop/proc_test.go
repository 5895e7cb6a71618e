package eventloop

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

// descriptorInfo returns what the kernel says of each of the process's descriptors.
func descriptorInfo() map[int]string {
	all := map[int]string{}
	for _, entry := range must(os.ReadDir("/proc/self/fdinfo")) {
		if info, err := os.ReadFile("/proc/self/fdinfo/" + entry.Name()); err == nil {
			all[must(strconv.Atoi(entry.Name()))] = string(info)
		}
	}
	return all
}

// epollOf returns the epoll instance that has fd.
func epollOf(t testing.TB, fd int) int {
	entry := regexp.MustCompile(fmt.Sprintf(`tfd:\s+%d `, fd))
	for epoll, info := range descriptorInfo() {
		if entry.MatchString(info) {
			return epoll
		}
	}
	t.Fatalf("no epoll instance has descriptor %d", fd)
	return -1
}

// wakeSignals counts the writes to the loops' eventfds, which are never read.
// The runtime reads its own, which is told apart by not being edge-triggered.
func wakeSignals(t testing.TB) (total uint64) {
	all := descriptorInfo()
	edgeTriggered, count := regexp.MustCompile(`tfd:\s+(\d+) events: 8`), regexp.MustCompile(`eventfd-count:\s+(\w+)`)
	for _, info := range all {
		for _, entry := range edgeTriggered.FindAllStringSubmatch(info, -1) {
			if m := count.FindStringSubmatch(all[must(strconv.Atoi(entry[1]))]); m != nil {
				total += must(strconv.ParseUint(m[1], 16, 64))
			}
		}
	}
	if total == 0 {
		t.Fatal("found no eventfd that was written to")
	}
	return total
}

func parked(l *Loop) bool { return strings.Contains(stackOf(l.goroutine.Load()), "[IO wait") }

// runnableThreads counts the process's threads that have a core or want one, the caller's among them.
func runnableThreads() (n int) {
	for _, path := range must(filepath.Glob("/proc/self/task/*/status")) {
		if status, _ := os.ReadFile(path); strings.Contains(string(status), "State:\tR") {
			n++
		}
	}
	return n
}
