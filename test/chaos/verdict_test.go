//go:build chaos && linux

package chaos

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/weirmq/weir/test/harness"
	"github.com/weirmq/weir/test/history"
)

const shownOfEachFlaw, shownPartitions = 8, 3

// verdict is what a run found.
type verdict struct {
	*system
	load         *load
	began, ended time.Duration // of the faults
	nemesis      *nemesis
	levels       *levels

	judged   bool
	breaches []history.Breach // the earliest
	total    int
	findings []string
}

// judge needs a history that has come to its end.
func (v *verdict) judge() {
	began := time.Now()
	breaches, total, err := v.history.Check()
	var usage syscall.Rusage
	if err = cmp.Or(err, syscall.Getrusage(syscall.RUSAGE_SELF, &usage)); err != nil {
		v.t.Fatal(err)
	}
	v.judged, v.breaches, v.total = true, breaches, total
	v.findings = append(v.findings, fmt.Sprintf("the check took %v; clients, network and checker together held at most %d MiB",
		time.Since(began).Round(time.Millisecond), usage.Maxrss>>10))
	if v.total > 0 {
		v.t.Errorf("%d breaches", v.total)
	}
	for _, level := range v.levels.all {
		description, ok := level.judge()
		if v.duration < shortestJudged {
			description += " (too short a run to judge)"
		} else if !ok {
			description = "NOT LEVEL: " + description
			v.t.Error(description)
		}
		v.findings = append(v.findings, description)
	}
	seen := map[history.Flaw]int{}
	for _, breach := range v.breaches {
		if seen[breach.Flaw]++; seen[breach.Flaw] <= shownOfEachFlaw {
			v.findings = append(v.findings, breach.String())
		}
	}
	for _, p := range v.processes() {
		if p.Crashed() {
			v.findings = append(v.findings, p.Name+" crashed: see its log")
			v.t.Fail()
		}
	}
}

func (v *verdict) describe() (lines []string) {
	outcome := fmt.Sprintf("passed: %d breaches", v.total)
	if !v.judged {
		outcome = "FAILED: the run did not come to its end, and the test's output says why;"
	} else if v.t.Failed() {
		outcome = fmt.Sprintf("FAILED: %d breaches", v.total)
	}
	site := "network namespaces, with every kind of fault"
	if len(v.nemesis.leftOut) > 0 {
		site = "relays on loopback, which leave out: " + strings.Join(v.nemesis.leftOut, ", ")
	}
	var faults []string
	for _, name := range slices.Sorted(maps.Keys(v.nemesis.counts)) {
		faults = append(faults, fmt.Sprint(name, " ", v.nemesis.counts[name]))
	}
	count, all := v.history.Count, v.load.tally.between(0, v.load.tally.length())
	from, to := v.began.Round(time.Second), v.ended.Round(time.Second)
	return append([]string{
		fmt.Sprintf("%s in %v, seed %d, under %d faults", outcome, v.duration, v.seed, count(history.Fault)),
		"on " + site,
		"faults: " + strings.Join(faults, ", "),
		fmt.Sprintf("rate: %.0f records a second acknowledged while the faults went on, of %d offered by %d producers to %d partitions",
			float64(v.load.tally.between(from, to).total())/max(1, (to-from).Seconds()), v.rate, v.steadyProducers(), 2*v.partitions(spoolTopic)),
		fmt.Sprintf("records: %d sent, %d acknowledged (%d from custody), %d in the two clusters' logs, %d left in a store",
			count(history.Send), all.total(), all.custody, count(history.Logged), count(history.Stored)),
		fmt.Sprintf("transactions: %d committed, %d aborted; consumers: %d reads, %d commits",
			count(history.Commit), count(history.Abort), count(history.Read), count(history.Accept)),
		fmt.Sprintf("%d decisions; %d records accepted by the share group; %d reads of records with acks=0",
			v.nemesis.decision, count(history.Acquired), v.load.silent.succeeded.Load()),
	}, v.findings...)
}

// write leaves the verdict, the chart, the evidence and every process's log in one folder.
func (v *verdict) write() {
	v.levels.sampler.stop()
	if v.ended == 0 {
		v.ended = v.history.Elapsed()
	}
	lines := v.describe()
	text := strings.Join(lines, "\n") + "\n"
	v.t.Logf("\n%shistory, verdict, chart and logs: %s", text, v.dir)
	harness.WriteFile(v.t, filepath.Join(v.dir, "verdict.txt"), text)
	harness.WriteFile(v.t, filepath.Join(v.dir, "chart.svg"), chart(lines[0], v.history.General(), &v.load.tally, v.levels.all))
	for _, p := range v.processes() {
		harness.WriteFile(v.t, filepath.Join(v.dir, strings.ReplaceAll(p.Name, " ", "-")+".log"), p.Log())
	}
	if err := v.writeEvidence(); err != nil {
		v.t.Error(err)
	}
}

// writeEvidence writes the faults, the ends of transactions, and then all events of the first partitions with a breach.
func (v *verdict) writeEvidence() error {
	file, err := os.Create(filepath.Join(v.dir, "history.jsonl"))
	if err != nil {
		return err
	}
	err = history.Write(file, v.history.General())
	written := map[string]bool{}
	for _, breach := range v.breaches {
		e := breach.Event
		if name := fmt.Sprint(e.Topic, "/", e.Partition); !written[name] && len(written) < shownPartitions {
			written[name] = true
			events, errReading := v.history.Partition(e.Topic, e.Partition)
			err = cmp.Or(err, errReading, history.Write(file, events))
		}
	}
	return cmp.Or(err, file.Close())
}
