package manager

import (
	"fmt"
	"strings"
	"testing"
)

func TestImportsShareTheirMemory(t *testing.T) {
	const lines = 100
	f := newFixture(t, 0)
	file := strings.Repeat(`{"topic":"orders","partition":0,"value":"v"}`+"\n", lines)
	for _, c := range []struct {
		dryRun  bool
		room    int64
		refused bool
	}{{true, lines*lineBytes - 1, true}, {true, lines * lineBytes, false}, {false, lines * lineBytes, true}, {false, 1 << 20, false}} {
		others := maxImportingBytes - c.room
		f.importing.Store(others)
		result, err := f.Import(f.Context(), strings.NewReader(file), c.dryRun)
		if strings.Contains(fmt.Sprint(err), "imports under way") != c.refused || !c.refused && result.Added != lines {
			t.Errorf("%+v: %+v, %v", c, result, err)
		}
		if kept := f.importing.Load() - others; kept != 0 {
			t.Errorf("%+v: %d bytes were not given back", c, kept)
		}
	}
}
