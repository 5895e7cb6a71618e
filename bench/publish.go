package main

import (
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"syscall"
)

const (
	beginMark = "<!-- begin results: make bench writes this section -->\n"
	endMark   = "<!-- end results -->\n"
)

// publish writes the chart, and the results' section of the page.
func publish(results []*result, conditions string) error {
	section := fmt.Sprintf("\n%s\n\n![Each proxy's median on the main workloads](%s)\n\n%s### Every subject\n\n",
		conditions, filepath.Base(chartPath), summary(results))
	for _, r := range results {
		section += r.details()
	}
	old, err := os.ReadFile(pagePath)
	if err != nil {
		return err
	}
	page, err := replaceSection(string(old), section)
	if err != nil {
		return err
	}
	log.Printf("Writing %s and %s", pagePath, chartPath)
	return errors.Join(os.WriteFile(pagePath, []byte(page), 0o644), os.WriteFile(chartPath, []byte(chart(results)), 0o644))
}

func replaceSection(page, section string) (string, error) {
	before, rest, _ := strings.Cut(page, beginMark)
	_, after, found := strings.Cut(rest, endMark)
	if !found {
		return "", fmt.Errorf("%s lacks the lines %q and %q", pagePath, beginMark, endMark)
	}
	return before + beginMark + section + endMark + after, nil
}

// conditions describes the run and the machine. What cannot be found out is left blank.
func conditions(opts options, cpus []string) string {
	model, _ := field("/proc/cpuinfo", "model name")
	var files syscall.Rlimit
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files)
	return fmt.Sprintf("Medians of %d rounds of %v (seed %d), on %d cores of %s %s with Linux %s and a limit of %d descriptors.\n"+
		"Go %s, HAProxy %s, nginx %s, Netty %s on Java %s.",
		opts.rounds, opts.slice, opts.seed, len(cpus), model, runtime.GOARCH, version("uname", "-r"), files.Cur,
		strings.TrimPrefix(runtime.Version(), "go"), version("haproxy", "-v"), version("nginx", "-v"),
		version("dpkg-query", "--show", "libnetty-java"), version("java", "-version"))
}

func version(program string, args ...string) string {
	output, _ := exec.Command(program, args...).CombinedOutput()
	return string(regexp.MustCompile(`\d+(\.\d+)+`).Find(output))
}
