// Command kubectl-loopcar is the kubectl plugin that shows what Loopcar's sidecars are doing.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	// Kubeconfigs may name these ways to log in, as they may for kubectl.
	_ "k8s.io/client-go/plugin/pkg/client/auth"

	"github.com/loopcar/loopcar/internal/plugin"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	status := plugin.Run(ctx, os.Args, os.Stdout, os.Stderr)
	stop()
	os.Exit(status)
}
