//go:build interop

package interop

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weirmq/weir/test/harness"
)

// TestOracle sends the requests in testdata/oracle to Apache Kafka and to a
// Weir broker, and compares every field of the answers. The differences must be
// exactly those that testdata/oracle/differences.md lists.
func TestOracle(t *testing.T) {
	t.Parallel()
	kafka := harness.StartKafka(t, harness.KafkaOptions{})
	weir := harness.StartBrokers(t, 1, harness.BrokerOptions{Set: []string{"group.initial.rebalance.delay.ms=0"}})
	files, err := filepath.Glob("testdata/oracle/*.txt")
	if err != nil || len(files) == 0 {
		t.Fatalf("no request lists: %v", err)
	}
	t.Run("dead letters of a share group", func(t *testing.T) {
		t.Parallel() // after the comparisons, which must not see its topic and group
		javaWorkerLeavesDeadLetters(t, kafka)
	})
	for _, file := range files {
		list := strings.TrimSuffix(filepath.Base(file), ".txt")
		t.Run(list, func(t *testing.T) {
			steps, now := readSteps(t, file), time.Now()
			ours, theirs := newSession(t, weir, now), newSession(t, kafka, now)
			documented := documentedDifferences(t, list)
			for _, step := range steps {
				var got, want answer
				var both sync.WaitGroup
				both.Go(func() { got = ours.run(step) })
				both.Go(func() { want = theirs.run(step) })
				both.Wait()
				if os.Getenv("WEIR_TEST_LOGS") == "all" {
					t.Logf("%s (%s v%d): Kafka answers %v", step.name, step.key.Name(), step.version, want)
				}
				if differences := compare(step, got, want, documented); len(differences) > 0 {
					t.Errorf("%s:%d: %s (%s v%d)\n%s", filepath.Base(file), step.line, step.name, step.key.Name(), step.version,
						strings.Join(differences, "\n"))
				}
			}
			for _, d := range documented {
				if !d.seen {
					t.Errorf("testdata/oracle/differences.md lists a difference that is gone: %s", d.row)
				}
			}
		})
	}
}

func compare(s step, got, want answer, documented []*difference) []string {
	paths := maps.Clone(want)
	maps.Copy(paths, got)
	var differences []string
	for _, path := range slices.Sorted(maps.Keys(paths)) {
		kafka, weir := cmp.Or(want[path], "absent"), cmp.Or(got[path], "absent")
		if kafka == weir {
			continue
		}
		line := fmt.Sprintf("%s: Kafka %s, Weir %s", path, kafka, weir)
		if i := slices.IndexFunc(documented, func(d *difference) bool { return d.MatchString(s.name + "\n" + line) }); i >= 0 {
			documented[i].seen = true
		} else {
			differences = append(differences, line)
		}
	}
	return differences
}

// difference matches a step's name and one line of its comparison.
type difference struct {
	*regexp.Regexp
	row  string
	seen bool
}

// documentedDifferences reads the rows of the form
//
//	| `list: step` | `part of a field's path`, ... | `Kafka's value` | `Weir's value` | why |
//
// in which * stands for any text.
func documentedDifferences(t *testing.T, list string) []*difference {
	t.Helper()
	tables, err := os.ReadFile("testdata/oracle/differences.md")
	if err != nil {
		t.Fatal(err)
	}
	glob := func(cell string) string {
		return strings.ReplaceAll(regexp.QuoteMeta(strings.Trim(cell, "` ")), `\*`, ".*")
	}
	var differences []*difference
	for line := range strings.Lines(string(tables)) {
		row, ours := strings.CutPrefix(line, "| `"+list+": ")
		if !ours {
			continue
		}
		cells := strings.Split(row, " | ")
		for field := range strings.SplitSeq(cells[1], ",") {
			pattern := fmt.Sprintf("^%s\n.*%s.*: Kafka %s, Weir %s$", glob(cells[0]), glob(field), glob(cells[2]), glob(cells[3]))
			differences = append(differences, &difference{Regexp: regexp.MustCompile(pattern), row: "`" + cells[0] + " " + field})
		}
	}
	return differences
}
