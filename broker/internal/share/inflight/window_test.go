package inflight

import (
	"encoding/hex"
	"fmt"
	"math"
	"reflect"
	"strings"
	"testing"
	"time"
)

const open = math.MaxInt64

func TestRestoreKeepsWhatBothLogsHold(t *testing.T) {
	t.Parallel()
	many := []Epoch{{1, 0, 10}, {2, 10, 60}}
	for i := range int64(maxEpochs) {
		many = append(many, Epoch{int32(3 + i), 60 + i, 61 + i})
	}
	many[len(many)-1].End = open
	for name, c := range map[string]struct {
		before, after []Epoch
		want          int64
	}{
		"a clean election":                      {[]Epoch{{1, 0, open}}, []Epoch{{1, 0, 90}, {2, 90, open}}, 80},
		"a replica that trailed":                {[]Epoch{{1, 0, open}}, []Epoch{{1, 0, 30}, {2, 30, open}}, 30},
		"a former leader's own tail":            {[]Epoch{{1, 0, 50}, {2, 50, open}}, []Epoch{{1, 0, 100}, {3, 100, open}}, 50},
		"a tail from two leaders ago":           {[]Epoch{{1, 0, 20}, {2, 20, 50}, {3, 50, open}}, []Epoch{{1, 0, 100}, {4, 100, open}}, 20},
		"no epoch in common":                    {[]Epoch{{2, 0, open}}, []Epoch{{1, 0, 100}, {3, 100, open}}, 0},
		"they differ before the first's start":  {[]Epoch{{2, 60, open}}, []Epoch{{1, 0, 100}, {3, 100, open}}, 0},
		"they differ before the last 16 epochs": {many, []Epoch{{1, 0, 100}, {30, 100, open}}, 0},
		"retention was ahead on the first":      {[]Epoch{{2, 80, open}}, []Epoch{{1, 0, 80}, {3, 80, open}}, 80},
		"retention was ahead on the second":     {[]Epoch{{1, 0, open}}, []Epoch{{3, 80, open}}, 80},
	} {
		first, _ := Restore(State{Start: 80}, c.before)
		second, diverged := Restore(first.State(), c.after)
		if second.start != c.want || (diverged == Unset) != (c.want == 80) {
			t.Errorf("%s: the start is %d and the logs differ from %d, want %d", name, second.start, diverged, c.want)
		}
	}
}

func TestRecordThatKillsItsConsumerUsesUpOnlyItsOwnDeliveries(t *testing.T) {
	t.Parallel()
	const poison = 5
	config, now := Config{LockDuration: time.Second, DeliveryLimit: 5, MaxLocks: 100}, time.Unix(1, 0)
	log := &simLog{epochs: []Epoch{{End: open}}}
	log.append(8, 0, -1, -1)
	w, _ := Restore(State{}, log.epochs)
	var transcript []string
	for w.start < log.end {
		from, _ := w.Next(config)
		read, _ := log.read(from, 1)
		got := w.Reserve(config, Request{MaxRecords: 500, BatchSize: 500}, read).Ranges
		w.Deliver(now, config, "m", got)
		r := got[0]
		transcript = append(transcript, fmt.Sprintf("%d-%dx%d", r.First, r.Last, r.Deliveries))
		if r.First <= poison && poison <= r.Last {
			w.ReleaseAll("m", config)
		} else if err := w.Acknowledge(now, config, "m", []Acknowledgement{{r.First, r.Last, []int8{Accept}}}); err != nil {
			t.Fatal(err)
		}
	}
	const want = "0-7x1 0-7x2 0-7x3 0-3x4 4-5x4 4-4x5 5-5x5 6-6x4 7-7x4"
	if got, tally := strings.Join(transcript, " "), w.TakeTally(); got != want || tally.Exhausted != 1 || tally.Accepted != 7 {
		t.Errorf("got %s with %+v, want %s", got, tally, want)
	}
}

// Logs hold these bytes, so they must decode in every later release.
func TestStoredKeepsItsFormat(t *testing.T) {
	t.Parallel()
	const encoded = "00000003" + "026f" + "0000000000000007" + "0000000000000064" + "02" + "000404" + "0e1201" + "01" + "0650a001"
	want := &Stored{3, "o", 7, State{100, []Range{{100, 102, false, 2}, {110, 119, true, 0}}, []Epoch{{3, 40, 120}}}}
	raw, _ := hex.DecodeString(encoded)
	got, err := Decode(raw)
	if err != nil || !reflect.DeepEqual(got, want) || hex.EncodeToString(want.AppendTo(nil)) != encoded {
		t.Errorf("decoded %+v, %v; encoded %x", got, err, want.AppendTo(nil))
	}
	for n := range raw {
		if _, err := Decode(raw[:n]); err == nil {
			t.Errorf("the first %d bytes decode", n)
		}
	}
}
