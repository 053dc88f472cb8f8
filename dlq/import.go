package dlq

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/weirmq/weir/dlq/internal/input"
)

// ImportResult counts the lines of an import.
type ImportResult struct {
	Added     int64 `json:"added"`
	Replaced  int64 `json:"replaced"`
	Unchanged int64 `json:"unchanged"`
	// Replayed counts those of the unchanged lines whose records were replayed, and have left the history since.
	Replayed int64 `json:"replayed,omitempty"`
	// Unversioned counts the lines whose earlier versions could not be kept, because the store has format 1.
	Unversioned int64 `json:"unversioned,omitempty"`
	// Overwritten counts those of the replaced records that had been mended since their lines were exported.
	Overwritten int64 `json:"overwritten,omitempty"`
	// NewLines are the first and last numbers of each run of lines that one store would add. A Client keeps them to itself.
	NewLines [][2]int `json:"new_lines,omitempty"`
}

// Import reads what Export wrote. A changed line replaces the dead letter with its ID, and one with no known ID
// becomes a dead letter. Each line goes to the store that has its record, or else to the first. Every store checks
// the whole file before any of them changes, so all sidecars must respond.
func (c *Client) Import(ctx context.Context, file io.Reader, dryRun bool) (ImportResult, error) {
	fl, err := c.connect(ctx)
	if err != nil {
		return ImportResult{}, err
	}
	if !fl.whole() {
		return ImportResult{}, fl.abort(errors.New("nothing was imported: a sidecar that cannot be reached may hold some of these records"))
	}
	if len(fl.stores) > 1 {
		return fl.importAcrossStores(ctx, file, dryRun)
	}
	result, err := fl.stores[0].Import(ctx, file, dryRun)
	result.NewLines = nil
	return result, err
}

func (fl *fleet) importAcrossStores(ctx context.Context, in io.Reader, dryRun bool) (total ImportResult, err error) {
	file, err := os.CreateTemp("", "weir-import-*")
	if err != nil {
		return total, err
	}
	defer file.Close()
	_ = os.Remove(file.Name()) // it lives until it is closed
	size, err := io.Copy(file, in)
	if err != nil {
		return total, err
	}
	unknown := make([][][2]int, len(fl.stores))
	for i, m := range fl.stores {
		checked, err := m.Import(ctx, io.NewSectionReader(file, 0, size), true)
		if err != nil {
			return total, &SidecarError{m.name, err}
		}
		unknown[i] = checked.NewLines
	}
	for i, m := range fl.stores {
		own := func(number int) bool {
			knows := func(runs [][2]int) bool { return !inRuns(runs, number) }
			return knows(unknown[i]) || i == 0 && !slices.ContainsFunc(unknown, knows)
		}
		lines := keepLines(io.NewSectionReader(file, 0, size), own)
		result, err := m.Import(ctx, lines, dryRun)
		_ = lines.Close()
		if err != nil {
			return total, &SidecarError{m.name, fmt.Errorf("%w (the %d stores before it have their lines; the import can be run again)", err, i)}
		}
		total.Added += result.Added
		total.Replaced += result.Replaced
		total.Unchanged += result.Unchanged
		total.Replayed += result.Replayed
		total.Overwritten += result.Overwritten
		total.Unversioned += result.Unversioned
	}
	return total, nil
}

func inRuns(runs [][2]int, number int) bool {
	i, _ := slices.BinarySearchFunc(runs, number, func(run [2]int, n int) int { return run[1] - n })
	return i < len(runs) && runs[i][0] <= number
}

// keepLines blanks the other lines of a file, so that the kept ones keep their numbers.
func keepLines(file io.Reader, keep func(number int) bool) io.ReadCloser {
	kept, pipe := io.Pipe()
	go func() {
		out, at := bufio.NewWriterSize(pipe, 64<<10), 1
		err := input.Lines(file, func(number int, line []byte) (err error) {
			if keep(number) {
				_, _ = out.Write(bytes.Repeat([]byte("\n"), number-at)) // an error sticks
				_, err = out.Write(line)
				at = number
			}
			return err
		})
		pipe.CloseWithError(errors.Join(err, out.Flush()))
	}()
	return kept
}
