//go:build chaos && linux

// Package chaos runs real brokers, sidecars, Redis and clients under random faults,
// in namespaces of its own, and checks the history. `make chaos` runs it.
package chaos

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/weirmq/weir/test/harness"
	"github.com/weirmq/weir/test/history"
)

func TestMain(m *testing.M) { harness.Main(m) }

const outerNamespace = "WEIR_CHAOS_OUTER"

func TestChaos(t *testing.T) {
	if !insideNamespaces(t) {
		return
	}
	duration, err := time.ParseDuration(cmp.Or(os.Getenv("WEIR_CHAOS_TIME"), "1m"))
	if err != nil {
		t.Fatal(err)
	}
	seed, err := strconv.ParseUint(cmp.Or(os.Getenv("WEIR_CHAOS_SEED"), "1"), 10, 64)
	if err != nil {
		t.Fatal(err)
	}

	s := startSystem(t)
	load, levels := startLoad(s), watchLevels(s)
	faults := (&nemesis{system: s, rand: rand.New(rand.NewPCG(seed, 0))}).run(duration)
	s.waitWhole()
	load.awaitProgress()
	growth := levels.stop()
	load.producers.stop()
	s.replay(true)
	load.consumers.stop()
	s.recordEnd()

	events := s.history.Events()
	breaches := history.Check(events)
	verdict := summarise(events, duration, seed, faults, breaches) + growth
	t.Log("\n" + verdict + "\nhistory, verdict, chart and logs: " + s.writeResults(events, verdict))
	if len(breaches) > 0 {
		t.Errorf("%d breaches", len(breaches))
	}
}

// insideNamespaces runs the test again with a network and mounts of its own, and returns true there.
// A user namespace stands in for root.
func insideNamespaces(t *testing.T) bool {
	own, err := os.Readlink("/proc/self/ns/net")
	if err != nil {
		t.Fatal(err)
	}
	if outer := os.Getenv(outerNamespace); outer != "" {
		if outer == own {
			t.Fatal("the run is not in a network namespace of its own")
		}
		return true
	}
	for _, program := range []string{"unshare", "nsenter", "ip", "nft", "redis-server"} {
		harness.Need(t, program)
	}
	flags := []string{"--net", "--mount", "--map-root-user"}
	if exec.Command("unshare", append(flags, "true")...).Run() != nil {
		harness.Unavailable(t, "this user may not make namespaces")
	}
	harness.Binary(t) // built here, where modules can be fetched
	again := exec.Command("unshare", append(flags, os.Args[0], "-test.v", "-test.run=^TestChaos$")...)
	again.Env, again.Stdout, again.Stderr = append(os.Environ(), outerNamespace+"="+own), os.Stdout, os.Stderr
	again.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := again.Run(); err != nil {
		t.Errorf("the run failed: %v", err)
	}
	return false
}

// replay sends every dead letter back. In mid-fault that may fail; at the end it must not.
func (s *system) replay(final bool) {
	for _, sidecar := range s.sidecars[:2] { // the third shares the second's store
		args := []string{"dlq", "replay", "--all", "--yes", "--admin", sidecar.Admin}
		if !final {
			harness.StartWeir(s.t, args...)
			continue
		}
		harness.Retry(s.t, "the replay of "+sidecar.Name, func() error {
			harness.Weir(s.t, args...)
			for _, record := range s.pending(sidecar) {
				if !record.InDoubt {
					return fmt.Errorf("%s is still pending: %s", record.Value, record.Error)
				}
			}
			return nil
		})
	}
}

type pendingRecord struct {
	Value, Error string
	InDoubt      bool `json:"in_doubt"`
}

func (s *system) pending(sidecar *harness.Sidecar) (records []pendingRecord) {
	for _, line := range sidecar.DLQ("export").Lines() {
		var record pendingRecord
		if err := json.Unmarshal([]byte(line), &record); err != nil {
			s.t.Fatal(err)
		}
		records = append(records, record)
	}
	return records
}

// recordEnd adds what the topics, the stores and the groups hold now.
func (s *system) recordEnd() {
	for _, sidecar := range s.sidecars[:2] {
		for _, record := range s.pending(sidecar) {
			s.history.Add(history.Event{Kind: history.Stored, Value: record.Value})
		}
	}
	admin := harness.NewAdmin(s.t, s)
	harness.Retry(s.t, "every transaction to end", func() error {
		stable, errStable := admin.ListCommittedOffsets(harness.Context(s.t), txnTopic)
		ends, err := admin.ListEndOffsets(harness.Context(s.t), txnTopic)
		err = cmp.Or(err, errStable, ends.Error(), stable.Error())
		ends.Each(func(end kadm.ListedOffset) {
			if at, _ := stable.Lookup(txnTopic, end.Partition); at.Offset != end.Offset {
				err = fmt.Errorf("partition %d is stable up to %d of %d", end.Partition, at.Offset, end.Offset)
			}
		})
		return err
	})
	for _, topic := range topics {
		for _, r := range harness.ReadCommitted(s.t, s, topic) {
			s.history.Add(history.Event{Kind: history.Logged, Topic: topic, Partition: r.Partition, Offset: r.Offset, Value: string(r.Value)})
		}
	}
	committed, err := admin.FetchOffsets(harness.Context(s.t), franzGroup)
	if err = cmp.Or(err, committed.Error()); err != nil {
		s.t.Fatal(err)
	}
	for _, topic := range topics {
		for partition := range int32(partitions) {
			at, _ := committed.Lookup(topic, partition)
			s.history.Add(history.Event{Kind: history.Resting, Group: franzGroup, Topic: topic, Partition: partition, Offset: at.At})
		}
	}
}

func summarise(events []history.Event, duration time.Duration, seed uint64, faults map[string]int, breaches []history.Breach) string {
	counts, custody := map[history.Kind]int{}, 0
	for _, e := range events {
		if counts[e.Kind]++; e.Kind == history.Ack && e.Offset < 0 {
			custody++
		}
	}
	var text strings.Builder
	fmt.Fprintf(&text, "%d breaches in %v, seed %d, under %d faults: %v\n", len(breaches), duration, seed, counts[history.Fault], faults)
	fmt.Fprintf(&text, "records: %d sent, %d acknowledged (%d from custody), %d in the log, %d left in doubt\n",
		counts[history.Send], counts[history.Ack], custody, counts[history.Logged], counts[history.Stored])
	fmt.Fprintf(&text, "transactions: %d committed, %d aborted; consumers: %d reads, %d commits\n",
		counts[history.Commit], counts[history.Abort], counts[history.Read], counts[history.Accept])
	for _, breach := range breaches[:min(len(breaches), 30)] {
		fmt.Fprintln(&text, breach)
	}
	return text.String()
}

// writeResults returns the folder that it wrote to.
func (s *system) writeResults(events []history.Event, verdict string) string {
	dir := cmp.Or(os.Getenv("WEIR_CHAOS_DIR"), harness.Path(s.t, ".tools", "chaos"))
	harness.WriteFile(s.t, filepath.Join(dir, "verdict.txt"), verdict)
	harness.WriteFile(s.t, filepath.Join(dir, "chart.svg"), chart(events))
	for _, p := range s.processes() {
		harness.WriteFile(s.t, filepath.Join(dir, strings.ReplaceAll(p.Name, " ", "-")+".log"), p.Log())
	}
	file, err := os.Create(filepath.Join(dir, "history.jsonl"))
	if err == nil {
		err = cmp.Or(history.Write(file, events), file.Close())
	}
	if err != nil {
		s.t.Error(err)
	}
	return dir
}
