package eventloop_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/netip"

	"github.com/loopcar/loopcar/eventloop"
)

type echo struct{ eventloop.Base }

func (echo) OnRead(c eventloop.Context, data []byte) { c.Write(data) }

// OnWritability stops reading from a peer that is not reading itself.
func (echo) OnWritability(c eventloop.Context, writable bool) {
	if writable {
		c.ResumeReads()
	} else {
		c.PauseReads()
	}
}

// An echo server.
func Example() {
	group, err := eventloop.NewGroup(eventloop.Options{})
	if err != nil {
		log.Panic(err)
	}
	defer group.Shutdown(context.Background())

	listener, err := group.Listen(netip.MustParseAddrPort("127.0.0.1:0"), eventloop.ListenOptions{},
		func(c *eventloop.Conn) { c.SetPipeline(echo{}) })
	if err != nil {
		log.Panic(err)
	}

	client := dial(listener)
	defer client.Close()
	fmt.Println(ask(client, "hello"))
	// Output: hello
}

// A side is one of a relay's two connections.
type side struct {
	eventloop.Base
	other *eventloop.Conn
	ended *bool // whether either input has
}

func (s side) OnEndOfInput(c eventloop.Context) {
	s.other.CloseWrite()
	if *s.ended {
		c.Close()
		s.other.Close()
	}
	*s.ended = true
}

func (s side) OnClose(_ eventloop.Context, err error) {
	if err != nil {
		s.other.Abort()
	}
}

// A TCP relay that passes on half-closes and resets.
func ExampleConn_Forward() {
	group, server := startEchoServer(eventloop.Options{Workers: 1})
	defer group.Shutdown(context.Background())

	relay, err := group.Listen(netip.MustParseAddrPort("127.0.0.1:0"), eventloop.ListenOptions{}, func(client *eventloop.Conn) {
		ended := new(bool)
		upstream, err := client.Dial(server.Addr(), eventloop.SocketOptions{}, side{other: client, ended: ended})
		if err != nil {
			client.Abort()
			return
		}
		client.SetPipeline(side{other: upstream, ended: ended})
		client.Forward(upstream)
		upstream.Forward(client)
	})
	if err != nil {
		log.Panic(err)
	}

	client := dial(relay)
	defer client.Close()
	fmt.Println(ask(client, "there and back"))
	// Output: there and back
}

// One loop becomes a boss and three workers, with its connections open.
func ExampleGroup_Reconfigure() {
	group, server := startEchoServer(eventloop.Options{Workers: 1})
	defer group.Shutdown(context.Background())
	for range 6 {
		client := dial(server)
		defer client.Close()
		ask(client, "hello")
	}

	if err := group.Reconfigure(context.Background(), eventloop.Options{Bosses: 1, Workers: 3}); err != nil {
		log.Panic(err)
	}
	for _, loop := range group.Health().Loops {
		fmt.Println(loop.Role, loop.Index, "has", loop.Connections)
	}
	// Output:
	// boss 0 has 0
	// worker 0 has 2
	// worker 1 has 2
	// worker 2 has 2
}

func startEchoServer(options eventloop.Options) (*eventloop.Group, *eventloop.Listener) {
	group, err := eventloop.NewGroup(options)
	if err != nil {
		log.Panic(err)
	}
	listener, err := group.Listen(netip.MustParseAddrPort("127.0.0.1:0"), eventloop.ListenOptions{},
		func(c *eventloop.Conn) { c.SetPipeline(echo{}) })
	if err != nil {
		log.Panic(err)
	}
	return group, listener
}

func dial(listener *eventloop.Listener) net.Conn {
	conn, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		log.Panic(err)
	}
	return conn
}

func ask(conn net.Conn, text string) string {
	io.WriteString(conn, text)
	reply := make([]byte, len(text))
	io.ReadFull(conn, reply)
	return string(reply)
}
