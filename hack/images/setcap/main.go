//go:build linux

// Command setcap gives a file the capability cap_net_admin+p, so that the
// Dockerfile asks nothing of its builder image but Go and a shell.
//
// The capability is permitted but not effective: the kernel refuses to run a
// file with an effective capability that its container lacks, and a sidecar in
// Explicit mode has none.
package main

import (
	"encoding/binary"
	"log"
	"os"

	"golang.org/x/sys/unix"
)

// revision2 is VFS_CAP_REVISION_2 of linux/capability.h, with the effective flag clear.
const revision2 = 0x02000000

func main() {
	log.SetFlags(0)
	if len(os.Args) != 2 {
		log.Fatal("usage: setcap FILE")
	}
	// struct vfs_cap_data: the revision, then permitted and inheritable sets for two 32-bit halves.
	var data [20]byte
	binary.LittleEndian.PutUint32(data[0:], revision2)
	binary.LittleEndian.PutUint32(data[4:], 1<<unix.CAP_NET_ADMIN)
	if err := unix.Setxattr(os.Args[1], "security.capability", data[:], 0); err != nil {
		log.Fatalf("setting the capability of %s: %v", os.Args[1], err)
	}
}
