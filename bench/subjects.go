package main

import (
	"embed"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

//go:embed peers/*.cfg peers/*.conf
var peerConfigs embed.FS

type role int

const (
	ours  role = iota // is judged
	peer              // is what ours are judged against, if it is the best on the row
	floor             // shows what the client and backend cost by themselves
)

// subject is something to measure, and the conditions that it runs in.
type subject struct {
	name string
	role role
	// command writes any configuration and returns what to run. Without one, the client dials the backend.
	command func(site) ([]string, error)

	isSidecar bool // it has the admin endpoint
	needsWarm bool // it compiles itself as it runs
	twoCores  bool
	limit     *limit
	inPod     bool // with its backend, across a veth pair
	idle      int  // connections that are held open beside the workload
}

func (s subject) String() string { return s.name }

// site is where one instance of a subject runs.
type site struct {
	dir                   string
	listen, target, admin netip.AddrPort
}

func (s site) write(config string) (path string, err error) {
	path = filepath.Join(s.dir, "config")
	config = strings.NewReplacer("$LISTEN", s.listen.String(), "$TARGET", s.target.String()).Replace(config)
	return path, os.WriteFile(path, []byte(config), 0o600)
}

const shippedName = "loopcar"

var direct = subject{name: "direct", role: floor}

func standardProxies() []subject {
	return []subject{
		sidecar(shippedName, shippedSidecar, ""),
		configured("haproxy-copy", "haproxy-copy.cfg", "haproxy", "-db", "-f"),
		configured("haproxy-splice", "haproxy-splice.cfg", "haproxy", "-db", "-f"),
		configured("nginx", "nginx.conf", "nginx", "-e", "stderr", "-p", programDir, "-c"),
		{name: "netty", role: peer, needsWarm: true, command: func(s site) ([]string, error) {
			return []string{
				"java", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Djava.net.preferIPv4Stack=true",
				"-Dio.netty.leakDetection.level=disabled", "-Dio.netty.machineId=02:00:00:00:00:01",
				"Relay", strconv.Itoa(int(s.listen.Port())), strconv.Itoa(int(s.target.Port())),
			}, nil
		}},
		{name: "go-copy", role: peer, command: func(s site) ([]string, error) {
			return []string{programDir + "copyrelay", s.listen.String(), s.target.String()}, nil
		}},
		direct,
	}
}

// configured is a peer whose last argument is a file from peers/.
func configured(name, file string, args ...string) subject {
	return subject{name: name, role: peer, command: func(s site) ([]string, error) {
		config, err := peerConfigs.ReadFile("peers/" + file)
		if err != nil {
			return nil, err
		}
		path, err := s.write(string(config))
		return append(args, path), err
	}}
}

// sidecar has one worker, and otherwise its defaults, unless threads says more.
func sidecar(name, binary, threads string) subject {
	if threads == "" {
		threads = "workers: 1"
	}
	return subject{name: name, isSidecar: true, command: func(s site) ([]string, error) {
		traffic := "mode: Transparent"
		if s.listen != s.target {
			traffic = fmt.Sprintf("mode: Explicit, routes: [{name: bench, listen: {host: %v, port: %d}, target: {host: %v, port: %d}}]",
				s.listen.Addr(), s.listen.Port(), s.target.Addr(), s.target.Port())
		}
		path, err := s.write(fmt.Sprintf("threads: {%s}\ntraffic: {%s}\n", threads, traffic))
		return []string{binary, "--config", path, "--admin-address", s.admin.String()}, err
	}}
}

func echoServers() []subject {
	server := func(name string, role role, library string, procs int) subject {
		return subject{name: name, role: role, command: func(s site) ([]string, error) {
			return []string{"env", "GOMAXPROCS=" + strconv.Itoa(procs), programDir + "echo", library, s.listen.String()}, nil
		}}
	}
	return []subject{
		server("eventloop", ours, "eventloop", 1),
		server("eventloop-hold", ours, "eventloop-hold", 2),
		server("gnet", peer, "gnet", 1),
		server("gnet-2-procs", peer, "gnet", 2),
		server("net", peer, "net", 1),
	}
}

// pair is two subjects to compare with each other, under the conditions that adjust sets.
func pair(judged, reference subject, adjust func(*subject)) []subject {
	reference.role = peer
	adjust(&judged)
	adjust(&reference)
	return []subject{judged, reference}
}

func holding(idle int) subject {
	s := sidecar(fmt.Sprintf("%d-idle", idle), shippedSidecar, "")
	s.idle = idle
	return s
}

// underLimit leaves out Netty, which would take minutes to warm up at 100m.
func underLimit(proxies []subject) (limited []subject) {
	for _, s := range proxies {
		if s.command != nil && !s.needsWarm {
			s.limit = cpu100m
			limited = append(limited, s)
		}
	}
	return limited
}
