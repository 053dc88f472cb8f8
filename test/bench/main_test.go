//go:build bench

// Package bench measures Weir through the real binary, for `make bench`. Each
// file has one subject, written as tests that run one after another and call
// report. A missed target shows in the table; only a wrong result fails.
package bench

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/weirmq/weir/test/harness"
)

var rows []string

func TestMain(m *testing.M) {
	harness.Main(withTable{m})
}

type withTable struct{ *testing.M }

func (m withTable) Run() int {
	code := m.M.Run()
	fmt.Printf("\n%s/%s, %d cores, %s\n\n", runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), runtime.Version())
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "SUBJECT\tMEASURE\tRESULT\tTARGET")
	for _, row := range rows {
		fmt.Fprintln(table, row)
	}
	table.Flush()
	return code
}

// report adds a row to the table, under the test's name. Target may be empty.
func report(t *testing.T, measure, result, target string) {
	t.Helper()
	t.Logf("%s: %s", measure, result)
	rows = append(rows, strings.Join([]string{strings.TrimPrefix(t.Name(), "Test"), measure, result, target}, "\t"))
}

// quantile returns the sample below which a share q of the samples lie; 0.5 is the median.
func quantile[T time.Duration | float64](samples []T, q float64) T {
	return slices.Sorted(slices.Values(samples))[int(q*float64(len(samples)-1)+0.5)]
}

func mebibytes(bytes int64) string { return fmt.Sprintf("%.1f MiB", float64(bytes)/(1<<20)) }

func megabytesPerSecond(bytes int64, took time.Duration) float64 {
	return float64(bytes) / 1e6 / took.Seconds()
}
