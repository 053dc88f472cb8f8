package main

import (
	"io/fs"
	"math"
	"os"
	"runtime/debug"
	"strconv"
	"strings"
)

// keepWithinContainer has Go collect garbage before the container's limit is reached. Left alone, it lets the heap
// grow to twice what is in use, and the kernel ends a process that needs only half of its limit.
func keepWithinContainer() {
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(memoryLimit(os.DirFS("/sys/fs/cgroup")))
	}
}

// memoryLimit leaves a fifth of the cgroup's limit for what Go does not count: code, sockets and mapped files.
func memoryLimit(cgroup fs.FS) int64 {
	for _, name := range []string{"memory.max", "memory/memory.limit_in_bytes"} { // cgroup v2, v1
		text, _ := fs.ReadFile(cgroup, name) // without the file there is no number
		if limit, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64); err == nil && limit > 0 {
			return limit - limit/5
		}
	}
	return math.MaxInt64
}
