package position

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

var (
	switchTime = time.Unix(1e9, 0)
	flink      = Client{ID: "flink"}
)

func held(s *Session, now time.Time, offset int64) bool {
	asks := []Ask{{Partition: simPartition, Offset: offset}}
	s.Fetch(now, flink, asks)
	return asks[0].Held
}

func TestOnlyAReleaseEndsTheChecking(t *testing.T) {
	path, decision := filepath.Join(t.TempDir(), "positions.json"), Decision{Number: 1, Time: switchTime}
	open := func(now time.Time) *Keeper {
		k, err := Open(now, path, decision)
		if err != nil {
			t.Fatal(err)
		}
		return k
	}
	keeper := open(switchTime)
	session := keeper.Under(switchTime, decision).Open(1)
	if !held(session, switchTime, 900) || !held(session, switchTime.Add(confirmAfter), 900) {
		t.Fatal("a position from nowhere is served")
	}
	if err := keeper.Save(); err != nil {
		t.Fatal(err)
	}

	later := switchTime.Add(2 * forgetCheckedAfter)
	l := open(later).Under(later, decision)
	l.Sweep(later)
	if !held(l.Open(1), later, 900) || len(l.Held(later)) != 1 {
		t.Error("the hold has ended by itself")
	}
	if l.Commit(later, Commit{flink, "jobs", "", simPartition, 900, -1}) != Waits {
		t.Error("the held position may be committed")
	}
	if !held(l.Open(1), later, 77) || !l.Doubts(later, flink, "dormant") {
		t.Error("a consumer that first starts long after the switch is believed")
	}
	l.Release(Release{All: true})
	if held(l.Open(1), later, 77) || !l.Knows(later, Member{flink, "ledger", "m", Classic}) || l.Doubts(later, flink, "new") {
		t.Error("consumers are still doubted after a release of all")
	}
}

func TestASidecarThatFollowsLateChecksFromThen(t *testing.T) {
	later := switchTime.Add(2 * fenceFor)
	l := NewLedger(Decision{}).Next(later, Decision{Number: 1, Time: switchTime})
	if !held(l.Open(1), later, 900) {
		t.Error("a position from the old cluster is served")
	}
}

func TestAnOldResponseExplainsNothing(t *testing.T) {
	first, second := Decision{Number: 1, Time: switchTime}, Decision{Number: 2, Time: switchTime}
	keeper, _ := Open(switchTime, filepath.Join(t.TempDir(), "positions.json"), first)
	current := keeper.Under(switchTime, second)
	keeper.Under(switchTime, first).Committed(switchTime, flink, "jobs", simPartition, GroupOffset{Offset: 900})
	if !held(current.Open(1), switchTime, 900) {
		t.Error("the other cluster's offset is served")
	}
}

func TestOneConsumerDoesNotVouchForAnotherWithItsClientID(t *testing.T) {
	l := NewLedger(Decision{Number: 1, Time: switchTime})
	reading := l.Open(1)
	l.Listed(switchTime, flink, simPartition, 100, false)
	held(reading, switchTime, 100)
	reading.Served(flink, simPartition, 500)
	if !held(l.Open(1), switchTime, 300) {
		t.Error("a second connection is served within the range of one that is in use")
	}
	if held(l.Open(2), switchTime, 400) {
		t.Error("a consumer cannot follow its partition's leader")
	}
	if !l.WasServed(simPartition, 499) || l.WasServed(simPartition, 500) {
		t.Error("failures can be reported of other records than those served")
	}
}

func TestAHeldConsumerDoesNotGoOnWhereAnotherWithItsClientIDStops(t *testing.T) {
	l := NewLedger(Decision{Number: 1, Time: switchTime})
	stale, reading := l.Open(1), l.Open(1)
	held(stale, switchTime, 300)
	l.Listed(switchTime, flink, simPartition, 100, false)
	held(reading, switchTime, 100)
	reading.Served(flink, simPartition, 500)
	reading.Close()
	if !held(stale, switchTime, 300) || held(l.Open(1), switchTime, 500) {
		t.Error("the range has gone to the consumer that was held before it began, and not to its own")
	}
}

func TestTheLatestOffsetDoesNotFreeAHeldConsumerThatAsksForItsLag(t *testing.T) {
	l := NewLedger(Decision{Number: 1, Time: switchTime})
	session := l.Open(1)
	held(session, switchTime, 900)
	l.Listed(switchTime, flink, simPartition, 900, true)
	if !held(session, switchTime, 900) {
		t.Error("it is served once the partition has grown to its position")
	}
	if end := l.EndOfEpoch(switchTime, flink, simPartition, -1); end < 900 {
		t.Errorf("it is told that its epoch ends at %d, and so leaves its position", end)
	}
}

func TestResponsesAreReadOnlyWhilePositionsAreChecked(t *testing.T) {
	l, asks := NewLedger(Decision{Number: 1, Time: switchTime}), []Ask{{Partition: simPartition}}
	session := l.Open(1)
	if !session.Fetch(switchTime, flink, asks) || !session.Fetch(switchTime.Add(time.Hour), flink, asks) {
		t.Error("a response is not read")
	}
	l.Release(Release{ClientID: flink.ID})
	if session.Fetch(switchTime, flink, asks) || NewLedger(Decision{}).Open(1).Fetch(switchTime, flink, asks) {
		t.Error("a response is read after a release, or before any switch")
	}
}

func TestAMarkIsHiddenAndCountsForOneDecision(t *testing.T) {
	decide := func(number int64) *Ledger {
		return NewLedger(Decision{Number: number, Time: switchTime, Ends: map[string][]int64{simPartition.Topic: {10}}})
	}
	for _, metadata := range []string{"", "AgAAAY==", "|weir:x", markOf(7, 50), strings.Repeat("m", maxMarkable), strings.Repeat("m", 4096)} {
		stored := GroupOffset{50, 3, decide(2047).Mark(50, metadata)}
		if told := decide(2047).Committed(switchTime, flink, "jobs", simPartition, stored); told != (GroupOffset{50, 3, metadata}) || len(stored.Metadata) > 4096 {
			t.Errorf("%.20q is stored in %d bytes, and comes back at %d as %.20q", metadata, len(stored.Metadata), told.Offset, told.Metadata)
		}
	}
	for _, copied := range []string{"", decide(2).Mark(50, "own"), decide(3).Mark(20, "own")} {
		if told := decide(3).Committed(switchTime, flink, "jobs", simPartition, GroupOffset{50, 3, copied}); told != (GroupOffset{10, -1, ""}) {
			t.Errorf("an offset that a mirror wrote with %q comes back as %+v", copied, told)
		}
	}
}

func TestADamagedFileIsReportedAndHoldsMoreNotLess(t *testing.T) {
	path, decision := filepath.Join(t.TempDir(), "positions.json"), Decision{Number: 1, Time: switchTime}
	for _, content := range []string{"", `{"format": 1, "decis`, `{"format": 2}`} {
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		keeper, err := Open(switchTime, path, decision)
		if err == nil || !held(keeper.Under(switchTime, decision).Open(1), switchTime, 900) {
			t.Errorf("%q gives the error %v, or lets a position pass", content, err)
		}
	}
	if CheckFormat(path) == nil {
		t.Error("a newer release's file is not refused")
	}
}
