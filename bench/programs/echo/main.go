// Command echo is one echo server, with one loop, on each of the libraries that are compared.
//
//	echo eventloop|eventloop-hold|gnet|net ADDRESS
package main

import (
	"fmt"
	"log"
	"net"
	"net/netip"
	"os"
	"time"

	"github.com/panjf2000/gnet/v2"

	"github.com/loopcar/loopcar/eventloop"
)

func main() {
	log.Fatal(serve(os.Args[1], os.Args[2]))
}

func serve(library, address string) error {
	switch library {
	case "eventloop":
		return serveEventloop(address, 0)
	case "eventloop-hold":
		return serveEventloop(address, 250*time.Millisecond)
	case "gnet":
		return gnet.Run(&gnetEcho{}, "tcp://"+address, gnet.WithNumEventLoop(1), gnet.WithTCPNoDelay(gnet.TCPNoDelay))
	case "net":
		return serveNet(address)
	}
	return fmt.Errorf("unknown library %q", library)
}

type loopEcho struct{ eventloop.Base }

func (loopEcho) OnRead(c eventloop.Context, data []byte) { _ = c.Write(data) }

func serveEventloop(address string, hold time.Duration) error {
	group, err := eventloop.NewGroup(eventloop.Options{Workers: 1, Hold: hold})
	if err != nil {
		return err
	}
	setUp := func(c *eventloop.Conn) { c.SetPipeline(loopEcho{}) }
	if _, err := group.Listen(netip.MustParseAddrPort(address), eventloop.ListenOptions{}, setUp); err != nil {
		return err
	}
	<-group.Done()
	return group.Err()
}

type gnetEcho struct{ gnet.BuiltinEventEngine }

func (*gnetEcho) OnTraffic(c gnet.Conn) gnet.Action {
	data, _ := c.Next(-1)
	_, _ = c.Write(data)
	return gnet.None
}

func serveNet(address string) error {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		// Not io.Copy, whose splice is dearer for small messages.
		go func() {
			defer conn.Close()
			data := make([]byte, 4096)
			for {
				n, err := conn.Read(data)
				if err != nil {
					return
				}
				_, _ = conn.Write(data[:n])
			}
		}()
	}
}
