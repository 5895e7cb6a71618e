// Package version names the running build.
package version

import "runtime/debug"

// stamped is set by the linker: -X github.com/loopcar/loopcar/internal/version.stamped=VERSION.
var stamped string

// String returns the release that this program was built from.
func String() string {
	if stamped != "" {
		return stamped
	}
	// A program from `go install` has no stamp, but knows its module's version.
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "dev"
}
