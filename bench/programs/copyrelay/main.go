// Command copyrelay is the relay that anyone would write in Go.
//
//	copyrelay LISTEN TARGET
package main

import (
	"io"
	"log"
	"net"
	"os"
	"sync"
)

func main() {
	log.SetFlags(0)
	listener, err := net.Listen("tcp", os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	for {
		client, err := listener.Accept()
		if err != nil {
			log.Fatal(err)
		}
		go relay(client)
	}
}

func relay(client net.Conn) {
	server, err := net.Dial("tcp", os.Args[2])
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
	defer server.Close()
	var upstream sync.WaitGroup
	upstream.Go(func() { pass(server, client) })
	pass(client, server)
	upstream.Wait()
}

func pass(to, from net.Conn) {
	_, _ = io.Copy(to, from)
	_ = to.(*net.TCPConn).CloseWrite()
}
