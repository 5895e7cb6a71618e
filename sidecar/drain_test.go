package sidecar

import (
	"context"
	"io"
	"net"
	"testing"

	"github.com/loopcar/loopcar/internal/test/program"
	"github.com/loopcar/loopcar/sidecar/health"
)

// As when a Job exits with a socket open, to a peer that never closes.
func TestADrainDoesNotWaitForWhatTheAppLeftBehind(t *testing.T) {
	r := newRig(t)
	r.echo = program.Serve(t, func(c net.Conn) error {
		defer c.Close()
		_, err := io.WriteString(c, "last words")
		return err
	})
	r.write("connections: {drainTimeout: 1h}\n" + plain)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	ended := make(chan error, 1)
	go func() { ended <- Run(ctx, r.options) }()
	r.await("the start", func(health.Report) bool { return true })
	c := r.dial("127.0.0.1", r.port)
	r.await("the connection", func(h health.Report) bool { return h.Connections.Active == 1 })

	stop()
	if err := <-ended; err != nil {
		t.Fatal(err)
	}
	if got, err := io.ReadAll(c); string(got) != "last words" || err != nil {
		t.Errorf("the peer read %q, %v", got, err)
	}
}
