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
	"time"

	"github.com/weirmq/weir/test/harness"
	"github.com/weirmq/weir/test/history"
)

const shownBreaches = 30

// verdict is what a run found.
type verdict struct {
	*system
	duration time.Duration
	seed     uint64
	faults   map[string]int
	leftOut  []string
	levels   *levels

	judged   bool
	breaches []history.Breach
	findings []string
}

// judge needs a history that has come to its end.
func (v *verdict) judge() {
	v.judged, v.breaches = true, history.Check(v.history.Events())
	if len(v.breaches) > 0 {
		v.t.Errorf("%d breaches", len(v.breaches))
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
	for _, breach := range v.breaches[:min(len(v.breaches), shownBreaches)] {
		v.findings = append(v.findings, breach.String())
	}
	for _, p := range v.processes() {
		if p.Crashed() {
			v.findings = append(v.findings, p.Name+" crashed: see its log")
			v.t.Fail()
		}
	}
}

func (v *verdict) describe(events []history.Event) (lines []string) {
	counts, custody := map[history.Kind]int{}, 0
	for _, e := range events {
		if counts[e.Kind]++; e.Kind == history.Ack && e.Offset < 0 {
			custody++
		}
	}
	outcome := fmt.Sprintf("passed: %d breaches", len(v.breaches))
	if !v.judged {
		outcome = "FAILED: the run did not come to its end, and the test's output says why;"
	} else if v.t.Failed() {
		outcome = fmt.Sprintf("FAILED: %d breaches", len(v.breaches))
	}
	site := "network namespaces, with every kind of fault"
	if len(v.leftOut) > 0 {
		site = "relays on loopback, which leave out: " + strings.Join(v.leftOut, ", ")
	}
	var faults []string
	for _, name := range slices.Sorted(maps.Keys(v.faults)) {
		faults = append(faults, fmt.Sprint(name, " ", v.faults[name]))
	}
	return append([]string{
		fmt.Sprintf("%s in %v, seed %d, under %d faults", outcome, v.duration, v.seed, counts[history.Fault]),
		"on " + site,
		"faults: " + strings.Join(faults, ", "),
		fmt.Sprintf("records: %d sent, %d acknowledged (%d from custody), %d in the log, %d left in doubt",
			counts[history.Send], counts[history.Ack], custody, counts[history.Logged], counts[history.Stored]),
		fmt.Sprintf("transactions: %d committed, %d aborted; consumers: %d reads, %d commits",
			counts[history.Commit], counts[history.Abort], counts[history.Read], counts[history.Accept]),
	}, v.findings...)
}

// write leaves the verdict, the chart, the history and every process's log in one folder.
func (v *verdict) write() {
	v.levels.sampler.stop()
	events := v.history.Events()
	lines := v.describe(events)
	dir, text := cmp.Or(os.Getenv("WEIR_CHAOS_DIR"), harness.Path(v.t, ".tools", "chaos")), strings.Join(lines, "\n")+"\n"
	v.t.Logf("\n%shistory, verdict, chart and logs: %s", text, dir)
	harness.WriteFile(v.t, filepath.Join(dir, "verdict.txt"), text)
	harness.WriteFile(v.t, filepath.Join(dir, "chart.svg"), chart(lines[0], events, v.levels.all))
	for _, p := range v.processes() {
		harness.WriteFile(v.t, filepath.Join(dir, strings.ReplaceAll(p.Name, " ", "-")+".log"), p.Log())
	}
	file, err := os.Create(filepath.Join(dir, "history.jsonl"))
	if err == nil {
		err = cmp.Or(history.Write(file, events), file.Close())
	}
	if err != nil {
		v.t.Error(err)
	}
}
