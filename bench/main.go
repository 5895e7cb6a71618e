// Command bench measures the sidecar beside other proxies. Start it with
// run.sh, which builds what it runs. docs/performance.md explains the method.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"
)

// Paths from the root of the checkout.
const (
	shippedSidecar = "bin/loopcar-sidecar"
	sidecarImage   = "bin/images/loopcar-sidecar.tar"
	programDir     = "bin/bench/"
	pagePath       = "docs/performance.md"
	chartPath      = "docs/performance.svg"
)

type options struct {
	rounds        int
	slice, warmUp time.Duration
	seed          uint64
	workloads     []workload
	publish       bool
}

func main() {
	log.SetFlags(0)
	if err := run(); err != nil {
		log.Fatal("error: ", err)
	}
}

func run() error {
	opts, err := parseFlags()
	if err != nil {
		return err
	}
	cpus, err := isolate()
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	lab, err := newLab(opts, cpus)
	if err != nil {
		return err
	}
	defer lab.close()

	began := time.Now()
	var results []*result
	var failures []error
	for _, w := range opts.workloads {
		r := lab.compare(ctx, w)
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		fmt.Print(r.details())
		results, failures = append(results, r), append(failures, r.ourFailure())
	}
	fmt.Print(summary(results))
	log.Printf("Took %v", time.Since(began).Round(time.Second))
	if opts.publish {
		failures = append(failures, publish(results, conditions(opts, cpus)))
	}
	return errors.Join(failures...)
}

func parseFlags() (opts options, err error) {
	proxies := standardProxies()
	flag.IntVar(&opts.rounds, "rounds", 9, "number of rounds")
	flag.DurationVar(&opts.slice, "slice", 300*time.Millisecond, "length of a subject's turn in a round")
	flag.DurationVar(&opts.warmUp, "warm-up", 15*time.Second, "traffic for Netty's compiler before it is measured")
	flag.Uint64Var(&opts.seed, "seed", 1, "seed of the order within rounds")
	quick := flag.Bool("quick", false, "default to 5 rounds of 100ms, and a warm-up of 8s")
	printOnly := flag.Bool("print", false, "leave "+pagePath+" alone, as -workloads, -subjects and -sidecar do too")
	workloads := flag.String("workloads", "", "comma-separated `names`, of: "+names(allWorkloads(proxies)))
	subjects := flag.String("subjects", "", "comma-separated `names`, of: "+names(proxies))
	var extras []subject
	flag.Func("sidecar", "also measure another build, given as `name=path`; may be repeated", func(value string) error {
		name, path, ok := strings.Cut(value, "=")
		if !ok || slices.ContainsFunc(slices.Concat(proxies, extras), func(s subject) bool { return s.name == name }) {
			return errors.New("want a new name, = and a path")
		}
		extras = append(extras, sidecar(name, path, ""))
		return nil
	})
	flag.Parse()
	if *quick {
		opts.rounds, opts.slice, opts.warmUp = 5, 100*time.Millisecond, 8*time.Second
		extras = nil
		flag.Parse() // Again, so that the flags that were given win.
	}
	if opts.rounds < 1 || opts.slice <= 0 || flag.NArg() > 0 {
		return opts, errors.New("-rounds and -slice must be positive, and there are no arguments but flags")
	}
	opts.publish = !*printOnly && *workloads == "" && *subjects == "" && len(extras) == 0

	if proxies, err = pick(proxies, *subjects); err != nil {
		return opts, fmt.Errorf("-subjects: %w", err)
	}
	if opts.workloads, err = pick(allWorkloads(append(extras, proxies...)), *workloads); err != nil {
		return opts, fmt.Errorf("-workloads: %w", err)
	}
	return opts, nil
}

// pick returns the items that a comma-separated list names, or all for an empty list.
func pick[T fmt.Stringer](all []T, list string) ([]T, error) {
	if list == "" {
		return all, nil
	}
	wanted := strings.Split(list, ",")
	for _, name := range wanted {
		if !slices.ContainsFunc(all, func(item T) bool { return item.String() == name }) {
			return nil, fmt.Errorf("%q is not one of: %s", name, names(all))
		}
	}
	return slices.DeleteFunc(all, func(item T) bool { return !slices.Contains(wanted, item.String()) }), nil
}

func names[T fmt.Stringer](items []T) string { return strings.Trim(fmt.Sprint(items), "[]") }
