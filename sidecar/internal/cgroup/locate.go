package cgroup

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// locate returns the directories of the process's cgroup for one controller
// and of its visible ancestors, innermost first.
func locate(root, controller string) []string {
	path, isV1 := membership(root, controller)
	if path == "" {
		return nil
	}
	mounts, _ := os.ReadFile(filepath.Join(root, "proc/self/mountinfo"))
	var dirs []string
	for line := range strings.Lines(string(mounts)) {
		// ID parent device root mount-point options [tags...] - type source super-options
		before, after, _ := strings.Cut(line, " - ")
		mount, fs := strings.Fields(before), strings.Fields(after)
		if len(mount) < 5 || len(fs) < 3 {
			continue
		}
		if isV1 && (fs[0] != "cgroup" || !lists(fs[2], controller)) || !isV1 && fs[0] != "cgroup2" {
			continue
		}
		// A container is often given only its own part of the tree.
		below, ok := strings.CutPrefix(strings.TrimSuffix(path, "/")+"/", strings.TrimSuffix(unescape(mount[3]), "/")+"/")
		if below = filepath.Clean(below); !ok || !filepath.IsLocal(below) {
			continue
		}
		// A later mount may cover an earlier one.
		if found := ancestry(filepath.Join(root, unescape(mount[4])), below); exists(found[0]) && len(found) >= len(dirs) {
			dirs = found
		}
	}
	return dirs
}

// membership returns the process's path in the hierarchy that has the controller.
func membership(root, controller string) (path string, isV1 bool) {
	groups, _ := os.ReadFile(filepath.Join(root, "proc/self/cgroup"))
	for line := range strings.Lines(string(groups)) {
		// ID:controllers:path, where v2 lists no controllers
		switch f := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3); {
		case len(f) < 3:
		case lists(f[1], controller):
			return f[2], true
		case f[1] == "":
			path = f[2]
		}
	}
	return path, false
}

func ancestry(mountPoint, below string) []string {
	var dirs []string
	for ; below != "."; below = filepath.Dir(below) {
		dirs = append(dirs, filepath.Join(mountPoint, below))
	}
	return append(dirs, mountPoint)
}

func lists(commaSeparated, name string) bool {
	return slices.Contains(strings.Split(commaSeparated, ","), name)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// unescape undoes mountinfo's escapes. Those of systemd's unit names hold a backslash.
func unescape(path string) string {
	return strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`).Replace(path)
}
