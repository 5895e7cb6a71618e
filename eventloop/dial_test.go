package eventloop

import (
	"net/netip"
	"testing"

	"golang.org/x/sys/unix"
)

func TestBytesWrittenBeforeADialCompletesAreSent(t *testing.T) {
	r := newRig(t, Options{})
	target, next := plainServer(t)
	_, ch := r.accept()
	r.with(ch, func(c *Conn) {
		dialled := must(c.Dial(target, SocketOptions{}, &hooks{}))
		dialled.Write([]byte("early"))
		dialled.CloseWrite()
	})
	ok(t, expect(next(), []byte("early")))
	equal(t, "tied connections", r.loop.Connections(), 1)
}

func TestLoopDialsAndKnowsItsPeer(t *testing.T) {
	r := newRig(t, Options{})
	target, next := plainServer(t)
	must(r.loop.Dial(target, SocketOptions{}, &hooks{open: func(c Context) { c.Write([]byte(c.RemoteAddr().String())) }}))
	hear(t, next(), target.String())
}

func TestRefusedDialGivesOnlyAClose(t *testing.T) {
	r := newRig(t, Options{})
	// Bound, so that nothing else gets the port, but not listening.
	s := must(SocketOptions{}.open(loopback.Addr()))
	defer s.close()
	ok(t, s.addressTo(unix.SYS_BIND, loopback))
	h := newRecorder()
	must(r.loop.Dial(must(s.LocalAddr()), SocketOptions{}, &hooks{open: func(Context) { t.Error("opened") }}, h))
	wantError(t, "the close", take(t, "the close", h.closes), unix.ECONNREFUSED)
}

func TestFailedDialLeavesNothingOpen(t *testing.T) {
	r := newRig(t, Options{})
	_, err := r.loop.Dial(loopback, SocketOptions{Control: func(Socket) error { return unix.EPERM }})
	wantError(t, "Control's error", err, unix.EPERM)
	if _, err := r.loop.Dial(netip.AddrPort{}, SocketOptions{}); err == nil {
		t.Error("dialled no address")
	}
}

func TestRegisteringOnAStoppedLoopFailsAndClosesTheSocket(t *testing.T) {
	r := newRig(t, Options{})
	ok(t, r.Shutdown(patient(t)))
	fd, peer := socketPair()
	defer unix.Close(peer)
	_, err := r.loop.Register(Socket(fd), &hooks{close: func(Context, error) { t.Error("a handler was called") }})
	wantError(t, "Register", err, ErrStopped)
	n, _, err := unix.Recvfrom(peer, make([]byte, 1), unix.MSG_DONTWAIT)
	ok(t, err)
	equal(t, "bytes before the end", n, 0)
}

func TestAddressesSurviveTheKernelsForm(t *testing.T) {
	for text, want := range map[string]string{
		"192.0.2.1:80": "192.0.2.1:80", "[2001:db8::1]:65535": "[2001:db8::1]:65535",
		"[fe80::1%7]:1": "[fe80::1%7]:1", "[::ffff:192.0.2.1]:258": "192.0.2.1:258",
	} {
		sa := must(encodeAddr(netip.MustParseAddrPort(text)))
		equal(t, text, sa.decode().String(), want)
	}
	if _, err := encodeAddr(netip.MustParseAddrPort("[fe80::1%eth0]:1")); err == nil {
		t.Error("a named zone was taken")
	}
}
