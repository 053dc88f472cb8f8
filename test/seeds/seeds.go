// Package seeds tells every simulation which seeds to run: WEIR_SIM_SEEDS of them, from WEIR_SIM_SEED on.
// With WEIR_SIM_SEED alone it is that one seed, and with neither a few fixed ones from 0.
package seeds

import (
	"iter"
	"os"
	"strconv"
	"testing"
)

// Range is Count seeds in a row.
type Range struct{ First, Count uint64 }

// Chosen returns the seeds that the environment asks for, or else this many.
func Chosen(t *testing.T, fixed uint64) Range {
	first, given := number(t, "WEIR_SIM_SEED", 0)
	if given {
		fixed = 1
	}
	count, _ := number(t, "WEIR_SIM_SEEDS", fixed)
	return Range{first, count}
}

// All yields the seeds in order.
func (r Range) All() iter.Seq[uint64] {
	return func(yield func(uint64) bool) {
		for i := range r.Count {
			if !yield(r.First + i) {
				return
			}
		}
	}
}

func number(t *testing.T, variable string, otherwise uint64) (n uint64, given bool) {
	text := os.Getenv(variable)
	if text == "" {
		return otherwise, false
	}
	n, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		t.Fatalf("%s is %q: use a whole number", variable, text)
	}
	return n, true
}
