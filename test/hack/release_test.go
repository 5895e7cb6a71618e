// Package hack tests the scripts that install tools.
package hack

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"crypto/sha512"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/loopcar/loopcar/internal/test/prereq"
)

func tarball(t *testing.T, files map[string]string) []byte {
	var archive bytes.Buffer
	zipped := gzip.NewWriter(&archive)
	w := tar.NewWriter(zipped)
	for name, content := range files {
		if err := w.WriteHeader(&tar.Header{Name: name, Size: int64(len(content)), Mode: 0o755}); err != nil {
			t.Fatal(err)
		}
		w.Write([]byte(content))
	}
	w.Close()
	zipped.Close()
	return archive.Bytes()
}

func TestReleasesAreInstalledOnlyWithTheirPinnedDigest(t *testing.T) {
	prereq.Program(t, "curl")
	files := map[string][]byte{
		"/kit.tar.gz": tarball(t, map[string]string{"kit/bin/saw": "saw", "kit/bin/saw.tar": "no", "kit/bin/jigsaw": "jigsaw"}),
		"/drill":      []byte("drill"),
		"/swapped":    []byte("not what was pinned"),
	}
	var kitDownloads atomic.Int32
	maker := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/kit.tar.gz" {
			kitDownloads.Add(1)
		}
		if files[r.URL.Path] == nil {
			http.NotFound(w, r)
			return
		}
		w.Write(files[r.URL.Path])
	}))
	defer maker.Close()

	cache := t.TempDir()
	list := filepath.Join(cache, "releases.txt")
	os.WriteFile(list, fmt.Appendf(nil, `
drill other %[2]s/swapped sha256:%[5]x
saw,jigsaw,absent %[1]s %[2]s/kit.tar.gz sha512:%[3]x
drill %[1]s %[2]s/drill sha256:%[4]x
swapped %[1]s %[2]s/swapped sha256:%[5]x
gone %[1]s %[2]s/gone sha256:%[5]x
`, runtime.GOARCH, maker.URL, sha512.Sum512(files["/kit.tar.gz"]), sha256.Sum256(files["/drill"]), sha256.Sum256(nil)), 0o644)

	for program, complaint := range map[string]string{
		"saw": "", "jigsaw": "", "drill": "",
		"swapped":  "not the pinned sha256:",
		"gone":     "could not download",
		"absent":   "holds no absent",
		"unlisted": "install it with this system's package manager",
	} {
		t.Run(program, func(t *testing.T) {
			script := exec.Command("../../hack/tools/release.sh", program, list)
			script.Env = append(os.Environ(), "LOOPCAR_CACHE="+cache, "no_proxy=127.0.0.1")
			said, err := script.CombinedOutput()
			installed, _ := os.ReadFile(filepath.Join(cache, "bin", program))
			switch {
			case complaint == "" && (err != nil || string(installed) != program):
				t.Errorf("installed %q: %v\n%s", installed, err, said)
			case complaint != "" && (err == nil || installed != nil || !strings.Contains(string(said), complaint)):
				t.Errorf("installed %q, want only the complaint %q: %v\n%s", installed, complaint, err, said)
			}
		})
	}
	if n := kitDownloads.Load(); n != 1 {
		t.Errorf("one archive was downloaded %d times", n)
	}
}

func TestWhatCondaProvidesIsPinnedAtTheSameVersionForBothArchitectures(t *testing.T) {
	programs, _ := os.ReadFile("../../hack/tools/programs.txt")
	releases, _ := os.ReadFile("../../hack/tools/releases.txt")
	// The third column is "-" where Debian has no package to fall back on.
	rows := regexp.MustCompile(`(?m)^([a-z-]+) +\S+ +- +\S+=(\S+)`).FindAllStringSubmatch(string(programs), -1)
	if len(rows) == 0 {
		t.Fatal("found no program that only conda-forge provides")
	}
	for _, row := range rows {
		for _, arch := range []string{"amd64", "arm64"} {
			pin := fmt.Sprintf(`(?m)^(\S+,)?%s(,\S+)? %s https://\S+v%s\S+%[2]s\S+ (sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128})$`,
				row[1], arch, regexp.QuoteMeta(row[2]))
			if !regexp.MustCompile(pin).Match(releases) {
				t.Errorf("no release of %s %s is pinned for %s", row[1], row[2], arch)
			}
		}
	}
}
