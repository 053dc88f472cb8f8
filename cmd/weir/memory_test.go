package main

import (
	"math"
	"testing"
	"testing/fstest"
)

func TestMemoryLimit(t *testing.T) {
	for _, c := range []struct {
		file, text string
		want       int64
	}{
		{"memory.max", "1000\n", 800},
		{"memory/memory.limit_in_bytes", "1000\n", 800},
		{"memory.max", "max\n", math.MaxInt64},
		{"cpu.max", "1000\n", math.MaxInt64},
	} {
		if got := memoryLimit(fstest.MapFS{c.file: {Data: []byte(c.text)}}); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}
