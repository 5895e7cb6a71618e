package proxyproto

import (
	"errors"
	"net/netip"
	"strings"
	"testing"
)

func ends(source, destination string) Header {
	return Header{netip.MustParseAddrPort(source), netip.MustParseAddrPort(destination)}
}

const (
	signature = "\x0d\x0a\x0d\x0a\x00\x0d\x0a\x51\x55\x49\x54\x0a"
	v4Ends    = "\xc0\x00\x02\x01\xc6\x33\x64\x02\xdc\x04\x01\xbb"
	widest    = "ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff"
)

var (
	v4     = ends("192.0.2.1:56324", "198.51.100.2:443")
	v6     = ends("[::1]:1", "[::2]:65535")
	zeros  = strings.Repeat("\x00", MaxHeader)
	v6Ends = zeros[:15] + "\x01" + zeros[:15] + "\x02\x00\x01\xff\xff"

	good = map[string]Header{
		"PROXY TCP4 192.0.2.1 198.51.100.2 56324 443\r\n":            v4,
		"PROXY TCP6 ::1 0:0:0:0:0:0:0:2 1 65535\r\n":                 v6,
		"PROXY TCP6 ::ffff:192.0.2.1 ::FFFF:c633:6402 56324 443\r\n": v4,
		"PROXY TCP6 " + widest + " " + widest + " 65535 0\r\n":       ends("["+widest+"]:65535", "["+widest+"]:0"),
		"PROXY UNKNOWN\r\n": {},
		"PROXY UNKNOWN " + widest + " " + widest + " 65535 65535\r\n":  {},
		signature + "\x21\x11\x00\x0c" + v4Ends:                        v4,
		signature + "\x21\x21\x00\x24" + v6Ends:                        v6,
		signature + "\x21\x11\x00\x11" + v4Ends + "\x01\x00\x02h2":     v4,
		signature + "\x21\x11\x0f\xf0" + v4Ends + zeros[:MaxHeader-28]: v4,
		signature + "\x20\x00\x00\x00":                                 {},
		signature + "\x20\x11\x00\x0c" + v4Ends:                        {},
		signature + "\x21\x12\x00\x0c" + v4Ends:                        {},
		signature + "\x21\x31\x00\xd8" + zeros[:216]:                   {},
	}

	// The last byte of each is the first that no header could have.
	bad = map[string]string{
		"G":                              "does not begin with",
		"\x16":                           "does not begin with",
		"PO":                             "does not begin with",
		"\r\n\r\nG":                      "does not begin with",
		"PROXY UD":                       "protocol other than",
		"PROXY TCP4  ":                   `bad address ""`,
		"PROXY TCP4 256":                 `bad address "256"`,
		"PROXY TCP4 1.01":                "bad address",
		"PROXY TCP4 :":                   "bad address",
		"PROXY TCP4 1.2.3 ":              "bad address",
		"PROXY TCP4 1.2.3.4\r":           `bad address "1.2.3.4\r"`,
		"PROXY TCP6 1.":                  "bad address",
		"PROXY TCP6 fe80::1%":            "bad address",
		"PROXY TCP6 ::1 1::2::":          "bad address",
		"PROXY TCP6 ::1 ::1 65536":       `bad port "65536"`,
		"PROXY TCP6 ::1 ::1 +":           "bad port",
		"PROXY TCP6 ::1 ::1 1 01":        "bad port",
		"PROXY TCP6 ::1 ::1 1 1\n":       "bad port",
		"PROXY TCP6 ::1 ::1 1 1\r\r":     "does not end in CRLF",
		"PROXY UNKNOWN" + zeros[:107-13]: "no end of line within 107 bytes",
		signature + "\x11":               "unknown version and command 0x11",
		signature + "\x22":               "unknown version and command",
		signature + "\x21\x41":           "unknown protocol 0x41",
		signature + "\x21\x13":           "unknown protocol",
		signature + "\x21\x11\x10":       "longer than 4096 bytes",
		signature + "\x21\x11\x0f\xf1":   "longer than 4096 bytes",
		signature + "\x21\x11\x00\x0b":   "too short for its addresses",
		signature + "\x21\x21\x00\x23":   "too short for its addresses",
	}
)

func wantIncompleteBefore(t *testing.T, b []byte) {
	t.Helper()
	for i := range b {
		if _, _, err := Parse(b[:i]); !errors.Is(err, ErrIncomplete) {
			t.Fatalf("the first %d bytes of %.120q gave %v", i, b, err)
		}
	}
}

func TestHeadersAreReadAndThePayloadLeft(t *testing.T) {
	for text, want := range good {
		if got, n, err := Parse([]byte(text + "GET / \r\n")); got != want || n != len(text) || err != nil {
			t.Errorf("%.120q: got %v, %d, %v", text, got, n, err)
		}
		wantIncompleteBefore(t, []byte(text))
	}
}

func TestGarbageIsRefusedAtItsFirstByte(t *testing.T) {
	for text, want := range bad {
		if _, _, err := Parse([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
		wantIncompleteBefore(t, []byte(text))
	}
}

func TestAppendV2(t *testing.T) {
	mapped := zeros[:10] + "\xff\xff" + v4Ends[:4]
	for h, want := range map[Header]string{
		v4: "\x21\x11\x00\x0c" + v4Ends,
		v6: "\x21\x21\x00\x24" + v6Ends,
		ends("[::ffff:192.0.2.1]:56324", "198.51.100.2:443"): "\x21\x11\x00\x0c" + v4Ends,
		ends("192.0.2.1:1", "[::2]:65535"):                   "\x21\x21\x00\x24" + mapped + v6Ends[16:],
		{Source: v4.Source}:                                  "\x20\x00\x00\x00",
	} {
		if got := string(AppendV2([]byte("kept"), h)); got != "kept"+signature+want {
			t.Errorf("%v: got %q", h, got)
		}
	}
}

func TestVersion2AllocatesNothing(t *testing.T) {
	buf := make([]byte, 0, 64)
	if n := testing.AllocsPerRun(10, func() { _, _, _ = Parse(AppendV2(buf, v6)) }); n > 0 {
		t.Errorf("%v allocations", n)
	}
}

func FuzzParse(f *testing.F) {
	for text := range good {
		f.Add([]byte(text))
	}
	for text := range bad {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		h, n, err := Parse(b)
		switch {
		case errors.Is(err, ErrIncomplete):
			if len(b) >= MaxHeader {
				t.Fatalf("%d bytes are not enough", len(b))
			}
			wantIncompleteBefore(t, b)
		case err == nil:
			// However the bytes are split in transit, the outcome is the same.
			wantIncompleteBefore(t, b[:n])
			if alone, m, err := Parse(b[:n]); alone != h || m != n || err != nil {
				t.Fatalf("without the payload: %v, %d, %v; with it: %v, %d", alone, m, err, h, n)
			}
			if again, _, err := Parse(AppendV2(nil, h)); again != h || err != nil {
				t.Fatalf("%v came back as %v, %v", h, again, err)
			}
		}
	})
}
