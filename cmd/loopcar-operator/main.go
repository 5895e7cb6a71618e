// Command loopcar-operator injects the Loopcar sidecar into pods, configures it
// from LoopPolicies and reports its health in their status.
package main

import (
	"flag"
	"fmt"
	"log/slog"
	"os"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client/config"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager/signals"

	"github.com/loopcar/loopcar/controllers"
	"github.com/loopcar/loopcar/internal/version"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "loopcar-operator:", err)
		os.Exit(1)
	}
}

func run() error {
	options := controllers.NewOptions(flag.CommandLine)
	var level slog.Level
	flag.TextVar(&level, "log-level", slog.LevelInfo, "the least severe `level` to log: Debug, Info or Error")
	printVersion := flag.Bool("version", false, "print the version and exit")
	flag.Parse()
	if flag.NArg() > 0 {
		return fmt.Errorf("unexpected argument %q", flag.Arg(0))
	}
	if *printVersion {
		fmt.Println("loopcar-operator", version.String())
		return nil
	}

	logger := logr.FromSlogHandler(slog.NewJSONHandler(os.Stderr, &slog.HandlerOptions{Level: level}))
	log.SetLogger(logger)
	klog.SetLogger(logger)
	logger.Info("Starting", "version", version.String())
	cluster, err := config.GetConfig()
	if err != nil {
		return err
	}
	return controllers.Run(signals.SetupSignalHandler(), cluster, options)
}
