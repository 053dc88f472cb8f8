package harness

import (
	"time"

	"golang.org/x/sys/unix"
)

// cpuTime reads a process's CPU clock, which counts nanoseconds where /proc counts hundredths of a second.
func cpuTime(pid int) (time.Duration, error) {
	const schedulerClock = 2 // the clock ID is made as clock_getcpuclockid(3) makes it
	var spent unix.Timespec
	err := unix.ClockGettime(int32(^pid<<3|schedulerClock), &spent)
	return time.Duration(spent.Nano()), err
}
