package plugin

import (
	"bufio"
	"os"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/loopcar/loopcar/internal/plugin/screen"
)

// terminal returns both ends of a pseudo-terminal of three rows.
func terminal(t *testing.T) (program *os.File, display *bufio.Reader) {
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	ok(t, err)
	t.Cleanup(func() { master.Close() })
	fd := int(master.Fd())
	number, err := unix.IoctlGetInt(fd, unix.TIOCGPTN)
	ok(t, err, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0), unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: 3, Col: 80}))
	program, err = os.OpenFile("/dev/pts/"+strconv.Itoa(number), os.O_RDWR|unix.O_NOCTTY, 0)
	ok(t, err)
	t.Cleanup(func() { program.Close() })
	return program, bufio.NewReader(master)
}

func TestATerminalGetsColourAndIsRedrawn(t *testing.T) {
	for _, c := range []struct{ term, noColour, want string }{
		{"xterm", "", "\x1b[H\x1b[J\x1b[31ma\x1b[0m\r\n\x1b[2m... 2 more (--once prints all)\x1b[0m\r\n$"},
		{"xterm", "1", "\x1b[H\x1b[Ja\r\n... 2 more (--once prints all)\r\n$"},
		{"dumb", "", "a\r\nb\r\nc\r\n\r\n$"},
	} {
		t.Setenv("TERM", c.term)
		if t.Setenv("NO_COLOR", c.noColour); c.noColour == "" {
			os.Unsetenv("NO_COLOR")
		}
		program, display := terminal(t)
		ok(t, redraw(program, func(page *screen.Page) {
			for _, line := range []string{"a", "b", "c"} {
				page.Line(screen.Bad.Of(line))
			}
		}))
		program.WriteString("$")
		if got, err := display.ReadString('$'); got != c.want {
			t.Errorf("TERM=%s NO_COLOR=%s: got %q (%v), want %q", c.term, c.noColour, got, err, c.want)
		}
	}
}
