package logging

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"

	"github.com/loopcar/loopcar/sidecar/config"
)

type entry struct {
	Level, Msg, Message, Err, Peer, Took string
	Dropped                              int
}

func entries(t *testing.T, out *bytes.Buffer) (all []entry) {
	t.Helper()
	for line := range strings.Lines(string(out.Next(out.Len()))) {
		var e entry
		if err := json.Unmarshal([]byte(line), &e); err != nil {
			t.Fatalf("%q: %v", line, err)
		}
		all = append(all, e)
	}
	return all
}

// tally returns how many lines were written, and how many were reported as dropped.
func tally(all []entry) (written, dropped int) {
	for _, e := range all {
		if dropped += e.Dropped; e.Dropped == 0 {
			written++
		}
	}
	return written, dropped
}

func TestLevelsChangeLive(t *testing.T) {
	var out bytes.Buffer
	log, level := New(&out)
	all := []entry{{Level: "DEBUG", Msg: "d"}, {Level: "DEBUG", Msg: "s"}, {Level: "INFO", Msg: "i"}, {Level: "ERROR", Msg: "e", Err: "cause"}}
	for _, step := range []struct {
		set  config.LogLevel
		want []entry
	}{{"", all[2:]}, {config.Debug, all}, {config.Error, all[3:]}, {config.Info, all[2:]}} {
		level.Set(step.set)
		log.V(1).Info("d")
		slog.New(logr.ToSlogHandler(log)).Debug("s")
		log.Info("i")
		log.Error(errors.New("cause"), "e")
		level.Flush()
		if got := entries(t, &out); !slices.Equal(got, step.want) {
			t.Errorf("at %q: got %v, want %v", step.set, got, step.want)
		}
	}
}

func TestValuesAreReadableAndStayOnTheirLine(t *testing.T) {
	var out bytes.Buffer
	log, level := New(&out)
	const hostile = "x\"}\n{\"msg\":\"forged\x1b[2J"
	log.WithValues("peer", netip.MustParseAddrPort("[::1]:80")).Info("m", "took", 1500*time.Millisecond, "message", hostile)
	level.Flush()
	if bytes.IndexByte(out.Bytes(), 0x1b) >= 0 {
		t.Errorf("an escape in %q", &out)
	}
	want := []entry{{Level: "INFO", Msg: "m", Peer: "[::1]:80", Took: "1.5s", Message: hostile}}
	if got := entries(t, &out); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestAFloodIsCountedAndHidesNoOtherMessage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out bytes.Buffer
		log, _ := New(&out)
		for i := range 1000 {
			log.WithValues("i", i).Info("flood")
		}
		log.Info("rare")
		time.Sleep(reportDelay + time.Millisecond)
		log.Info("flood")
		synctest.Wait()
		want := append(slices.Repeat([]entry{{Level: "INFO", Msg: "flood"}}, burst),
			entry{Level: "INFO", Msg: "rare"},
			entry{Level: "INFO", Msg: "Dropped repeats of a message", Message: "flood", Dropped: 1000 - burst},
			entry{Level: "INFO", Msg: "flood"})
		if got := entries(t, &out); !slices.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	})
}

func TestMessagesThatAreNotConstantsShareALimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out bytes.Buffer
		log, level := New(&out)
		for i := range 1000 {
			log.Info(fmt.Sprint(i))
		}
		level.Flush()
		if written, dropped := tally(entries(t, &out)); written != maxMessages+burst || written+dropped != 1000 {
			t.Errorf("%d written and %d dropped", written, dropped)
		}
	})
}

func TestABlockedOutputBlocksNobodyAndEveryLineIsAccountedFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := io.Pipe()
		log, level := New(w)
		level.Set(config.Debug)
		var loops sync.WaitGroup
		for range 4 {
			loops.Go(func() {
				for range debugBurst / 4 {
					log.V(1).Info("connection", "peer", strings.Repeat("x", 200))
				}
			})
		}
		loops.Wait()
		level.Flush()

		go func() {
			level.Flush()
			_ = w.Close()
		}()
		var out bytes.Buffer
		if _, err := out.ReadFrom(r); err != nil || out.Len() > 2*maxQueued+1024 {
			t.Errorf("%d bytes were held (%v)", out.Len(), err)
		}
		if written, dropped := tally(entries(t, &out)); written < 900 || dropped == 0 || written+dropped != debugBurst {
			t.Errorf("%d written and %d dropped, of %d", written, dropped, debugBurst)
		}
	})
}
