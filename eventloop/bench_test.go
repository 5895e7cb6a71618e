package eventloop

import (
	"runtime"
	"testing"
)

func BenchmarkSteadyWork(b *testing.B) {
	for _, w := range workloads {
		b.Run(w.name, func(b *testing.B) {
			round := w.prepare(newRig(b, w.options))
			b.ReportAllocs()
			for b.Loop() {
				round()
			}
		})
	}
}

// BenchmarkHandOff gives functions to a loop, and to a goroutine that reads a channel of the same bound.
func BenchmarkHandOff(b *testing.B) {
	const bound = 4096
	consumers := map[string]func(*testing.B) (submit func(func())){
		"loop": func(b *testing.B) func(func()) {
			l := newRig(b, Options{MaxPendingTasks: bound}).loop
			return func(fn func()) {
				for l.Execute(fn) != nil {
					runtime.Gosched()
				}
			}
		},
		"channel": func(b *testing.B) func(func()) {
			tasks := make(chan func(), bound)
			b.Cleanup(func() { close(tasks) })
			go func() {
				for fn := range tasks {
					fn()
				}
			}()
			return func(fn func()) { tasks <- fn }
		},
	}
	for _, name := range []string{"loop", "channel"} {
		ran := make(chan struct{}, 1)
		signal := func() { ran <- struct{}{} }
		b.Run("stream/"+name, func(b *testing.B) {
			submit := consumers[name](b)
			b.ReportAllocs()
			b.ResetTimer()
			b.RunParallel(func(pb *testing.PB) {
				for pb.Next() {
					submit(func() {})
				}
			})
			submit(signal)
			<-ran
		})
		b.Run("submit and wait/"+name, func(b *testing.B) {
			submit := consumers[name](b)
			b.ReportAllocs()
			for b.Loop() {
				submit(signal)
				<-ran
			}
		})
	}
}
