//go:build chaos && linux

// Package chaos runs real brokers, sidecars, Redis and clients under random faults,
// in namespaces of its own or behind relays on loopback, and checks the history.
// `make chaos` runs it.
package chaos

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/weirmq/weir/test/harness"
	"github.com/weirmq/weir/test/history"
)

func TestMain(m *testing.M) { harness.Main(m) }

func TestChaos(t *testing.T) {
	harness.Need(t, "redis-server")
	duration, err := time.ParseDuration(cmp.Or(os.Getenv("WEIR_CHAOS_TIME"), "1m"))
	if err != nil {
		t.Fatal(err)
	}
	seed, err := strconv.ParseUint(cmp.Or(os.Getenv("WEIR_CHAOS_SEED"), "1"), 10, 64)
	if err != nil {
		t.Fatal(err)
	}

	site := chooseSite(t)
	if site == nil {
		return
	}

	s := startSystem(t, site)
	load, levels, nemesis := startLoad(s), watchLevels(s), newNemesis(s, seed)
	v := &verdict{system: s, duration: duration, seed: seed, leftOut: nemesis.leftOut, levels: levels}
	defer v.write() // also when a client or the cluster is stuck, which is when the logs matter most
	v.faults = nemesis.run(duration)
	s.waitWhole()
	load.awaitProgress()
	levels.sampler.stop()
	load.producers.stop()
	s.replay(true)
	load.consumers.stop()
	s.recordEnd()
	v.judge()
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
