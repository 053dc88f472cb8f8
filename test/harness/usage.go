package harness

import (
	"time"

	"github.com/prometheus/procfs"
)

// Usage is what a process has consumed.
type Usage struct {
	Resident, PeakResident int64 // bytes
	CPU                    time.Duration
	OpenFiles              int
}

// Usage reads a running process's consumption from /proc, which only Linux has.
func (p *Process) Usage() Usage {
	p.t.Helper()
	if _, err := procfs.NewDefaultFS(); err != nil {
		Unavailable(p.t, "measuring a process needs /proc")
	}
	proc, err := procfs.NewProc(p.Pid())
	must(p.t, err)
	status, err := proc.NewStatus()
	must(p.t, err)
	cpu, err := cpuTime(p.Pid())
	must(p.t, err)
	files, err := proc.FileDescriptorsLen()
	must(p.t, err)
	return Usage{
		Resident:     int64(status.VmRSS),
		PeakResident: int64(status.VmHWM),
		CPU:          cpu,
		OpenFiles:    files,
	}
}

func (p *Process) anyThreadAwake() bool {
	threads, _ := procfs.AllThreads(p.Pid()) // none if the process has gone
	for _, thread := range threads {
		if stat, err := thread.Stat(); err == nil && stat.State != "T" && stat.State != "Z" {
			return true
		}
	}
	return false
}
