package eventloop

import (
	"math"
	"time"
)

// An instant is nanoseconds of monotonic time since the program started.
type instant = int64

const never instant = math.MaxInt64

var epoch = time.Now()

func now() instant { return int64(time.Since(epoch)) }

// after returns the instant d from start. It neither overflows nor goes back.
func after(start instant, d time.Duration) instant {
	return start + min(max(int64(d), 0), never-start)
}
