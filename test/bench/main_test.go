//go:build bench

// Package bench measures Weir through the real binary, for `make bench`. Each
// file has one subject, written as tests that run one after another and call
// report. A missed target shows in the table; only a wrong result fails.
package bench

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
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
	figures := table()
	fmt.Print("\n", figures)
	if err := save(figures); err != nil {
		fmt.Println("the results were not saved:", err)
		return 1
	}
	return code
}

func table() string {
	var out strings.Builder
	fmt.Fprintf(&out, "%s/%s, %d cores, %s\n\n", runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), runtime.Version())
	columns := tabwriter.NewWriter(&out, 0, 0, 3, ' ', 0)
	fmt.Fprintln(columns, "SUBJECT\tMEASURE\tRESULT\tTARGET")
	for _, row := range rows {
		fmt.Fprintln(columns, row)
	}
	columns.Flush()
	return out.String()
}

// save keeps the table and the chart in .tools/bench. Tests run in their package's folder.
func save(figures string) error {
	dir := filepath.Join("..", "..", ".tools", "bench")
	return errors.Join(
		os.MkdirAll(dir, 0o755),
		os.WriteFile(filepath.Join(dir, "figures.txt"), []byte(figures), 0o644),
		os.WriteFile(filepath.Join(dir, "chart.svg"), []byte(chart(comparisons)), 0o644),
	)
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
