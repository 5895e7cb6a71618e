package checksum

import (
	"errors"
	"io"
	"net"
	"testing"
)

// tampering changes what a server writes after its greeting.
type tampering struct {
	net.Conn
	change  func([]byte) []byte
	greeted bool
}

func (c *tampering) Write(p []byte) (int, error) {
	if !c.greeted {
		c.greeted = true
		return c.Conn.Write(p)
	}
	defer c.Close()
	return c.Conn.Write(c.change(p))
}

func TestClientNoticesDamage(t *testing.T) {
	for name, tc := range map[string]struct {
		change func([]byte) []byte
		want   error
	}{
		"none":           {func(p []byte) []byte { return p }, nil},
		"a flipped bit":  {func(p []byte) []byte { p[100] ^= 1; return p }, errCorrupt},
		"a wrong digest": {func(p []byte) []byte { p[len(p)-1] ^= 1; return p }, errCorrupt},
		"a lost byte":    {func(p []byte) []byte { return p[1:] }, io.ErrUnexpectedEOF},
	} {
		t.Run(name, func(t *testing.T) {
			listener, err := net.Listen("tcp", "127.0.0.1:0")
			if err != nil {
				t.Fatal(err)
			}
			defer listener.Close()
			go func() {
				if conn, err := listener.Accept(); err == nil {
					Serve(&tampering{Conn: conn, change: tc.change})
				}
			}()
			if err := Once(listener.Addr().String(), 1<<20); !errors.Is(err, tc.want) {
				t.Errorf("got %v, want %v", err, tc.want)
			}
		})
	}
}
