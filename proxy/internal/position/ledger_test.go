package position

import (
	"os"
	"path/filepath"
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

func TestTimeEndsTheCheckingAndNoHold(t *testing.T) {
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

	later := switchTime.Add(2 * checkFor)
	l := open(later).Under(later, decision)
	l.Sweep(later)
	if !held(l.Open(1), later, 900) || len(l.Held(later)) != 1 {
		t.Error("the hold has ended by itself")
	}
	if l.Commit(later, Commit{flink, "jobs", "", simPartition, 900}) != Waits {
		t.Error("the held position may be committed")
	}
	if held(l.Open(1), later, 77) || !l.Knows(later, Member{flink, "ledger", "m", Classic}) || l.Doubts(later, flink, "new") {
		t.Error("consumers are still doubted on a cluster that has long been active")
	}
}

func TestASidecarThatFollowsLateChecksFromThen(t *testing.T) {
	later := switchTime.Add(2 * checkFor)
	l := NewLedger(Decision{}).Next(later, Decision{Number: 1, Time: switchTime})
	if !held(l.Open(1), later, 900) {
		t.Error("a position from the old cluster is served")
	}
}

func TestAnOldResponseExplainsNothing(t *testing.T) {
	first, second := Decision{Number: 1, Time: switchTime}, Decision{Number: 2, Time: switchTime}
	keeper, _ := Open(switchTime, filepath.Join(t.TempDir(), "positions.json"), first)
	current := keeper.Under(switchTime, second)
	keeper.Under(switchTime, first).Committed(switchTime, flink, "jobs", simPartition, 900)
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
	if !l.WasServed(switchTime, simPartition, 499) || l.WasServed(switchTime, simPartition, 500) {
		t.Error("failures can be reported of other records than those served")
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

func TestResponsesAreSplicedAgainOnceAConsumerHasSettled(t *testing.T) {
	session := NewLedger(Decision{Number: 1, Time: switchTime}).Open(1)
	if !session.Fetch(switchTime, flink, []Ask{{Partition: simPartition}}) {
		t.Error("the first response is not read")
	}
	asks := []Ask{{Partition: simPartition, Offset: 5000}}
	if session.Fetch(switchTime.Add(2*readFor), flink, asks) || asks[0].Held {
		t.Error("a later response is read, or its fetch is held")
	}
	if NewLedger(Decision{}).Open(1).Fetch(switchTime, flink, asks) {
		t.Error("a response is read before any switch")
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
