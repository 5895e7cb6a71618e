// Command backend is the app behind each proxy.
//
//	backend ADDRESS
package main

import (
	"log"
	"net/netip"
	"os"

	"github.com/loopcar/loopcar/bench/internal/load"
)

func main() {
	log.Fatal(load.Serve(netip.MustParseAddrPort(os.Args[1])))
}
