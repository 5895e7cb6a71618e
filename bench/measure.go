package main

import (
	"errors"
	"os"
	"runtime"
	"time"

	"github.com/loopcar/loopcar/bench/internal/load"
)

// sample is the figures of one turn. Those that do not apply are absent.
type sample map[metric]float64

const (
	// leadIn is unmeasured traffic that refills the caches after another subject's turn.
	leadIn = 20 * time.Millisecond
	// settle lets a proxy go to sleep: that is part of its cost, and only then is its CPU clock exact.
	settle = 15 * time.Millisecond
)

// usage is what was spent while a function ran.
type usage struct {
	proxy, machine     time.Duration
	periods, throttled float64
}

func (in *instance) meter(f func() error) (usage, error) {
	runtime.GC()
	time.Sleep(settle)
	periods, throttled, errPeriods := in.cpuGroup.periods()
	before, errBefore := readCPUTimes()
	err := f()
	time.Sleep(settle)
	after, errAfter := readCPUTimes()
	periodsNow, throttledNow, errPeriodsNow := in.cpuGroup.periods()

	spent := usage{periods: periodsNow - periods, throttled: throttledNow - throttled}
	spent.proxy, spent.machine = after.since(before, in.pid)
	return spent, errors.Join(err, errPeriods, errBefore, errAfter, errPeriodsNow)
}

func measureTraffic(in *instance, pattern load.Pattern, slice time.Duration) (sample, error) {
	client, err := load.Open(in.listen, pattern)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	if _, err := client.Run(leadIn); err != nil {
		return nil, err
	}
	var tally load.Tally
	spent, err := in.meter(func() (err error) {
		tally, err = client.Run(slice)
		return err
	})
	if err != nil {
		return nil, err
	}

	figures, seconds := sample{}, tally.Elapsed.Seconds()
	if requests := float64(len(tally.Latencies)); requests > 0 {
		latencies := make([]float64, len(tally.Latencies))
		for i, latency := range tally.Latencies {
			latencies[i] = micros(latency)
		}
		figures[p50], figures[p99], figures[requestRate] = quantile(latencies, 0.5), quantile(latencies, 0.99), requests/seconds
		figures[cpuPerRequest], figures[machinePerRequest] = micros(spent.proxy)/requests, micros(spent.machine)/requests
	}
	if bytes := float64(tally.BulkBytes); bytes > 0 {
		gib := bytes / (1 << 30)
		figures[throughput] = bytes * 8 / 1e9 / seconds
		figures[cpuPerGiB], figures[machinePerGiB] = micros(spent.proxy)/1000/gib, micros(spent.machine)/1000/gib
	}
	if spent.periods > 0 {
		figures[throttled] = 100 * spent.throttled / spent.periods
	}
	if in.pid == 0 {
		delete(figures, cpuPerRequest)
		delete(figures, cpuPerGiB)
	}
	return figures, nil
}

// measureMemory returns the idle figure even if the subject cannot hold the crowd.
func measureMemory(in *instance, window time.Duration) (sample, error) {
	time.Sleep(window / 10)
	idle, err := residentMiB(in.pid)
	if err != nil {
		return nil, err
	}
	figures := sample{idleRSS: idle}
	if err := in.hold(crowd); err != nil {
		return figures, err
	}
	spent, err := in.meter(func() error { time.Sleep(window); return nil })
	crowded, errRSS := residentMiB(in.pid)
	// A proxy that had dropped the connections would look cheap.
	if err := errors.Join(err, errRSS, in.checkHeld(crowd)); err != nil {
		return figures, err
	}
	figures[crowdedRSS], figures[crowdedCPU] = crowded, 100*spent.proxy.Seconds()/(window+settle).Seconds()
	return figures, nil
}

func measureStart(in *instance, s subject) sample {
	figures := sample{readyIn: micros(in.readyIn) / 1000}
	if image, err := os.Stat(sidecarImage); err == nil && s.name == shippedName {
		figures[imageSize] = float64(image.Size()) / 1e6
	}
	return figures
}

func micros(d time.Duration) float64 { return d.Seconds() * 1e6 }
