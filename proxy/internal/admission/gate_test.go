package admission

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/policy"
)

type fixture struct {
	*Gate
	t        *testing.T
	now      time.Time
	settings upstream.Settings
	unread   error
	logged   strings.Builder
	registry *prometheus.Registry
}

// gateWith gives the team "pay" one rule, in flow style, for the topics that start with t.
func gateWith(t *testing.T, rule string) *fixture {
	dir := t.TempDir()
	for name, text := range map[string]string{"a.yaml": "team: pay\nrules: [{topics: 't*', " + rule + "}]", "s.json": `{"required": ["amount"]}`} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	set, err := policy.Load(dir, policy.Options{})
	if err != nil {
		t.Fatal(err)
	}
	f := &fixture{t: t, now: time.Unix(1e9, 0), registry: prometheus.NewPedanticRegistry()}
	f.Gate = New(Options{
		Policies: policy.NewHolder(set), Metrics: f.registry, Logger: slog.New(slog.NewTextHandler(&f.logged, nil)),
		Settings:  func(_, _ string) (upstream.Settings, error) { return f.settings, f.unread },
		Compacted: func(_, _ string) (bool, error) { return f.settings.Compacted(), f.unread },
		Now:       func() time.Time { return f.now },
	})
	return f
}

func (f *fixture) check(acks int16, records ...wire.Record) Verdict {
	return f.Check(policy.Client{ID: "app"}, "t", acks, wire.NewBatch(wire.CodecNone, records), time.Now())
}

// metric sums a metric's series, and counts them.
func (f *fixture) metric(name string) (sum float64, series int) {
	families, err := f.registry.Gather()
	if err != nil {
		f.t.Fatal(err)
	}
	for _, family := range families {
		if family.GetName() == "weir_policy_"+name {
			for _, m := range family.GetMetric() {
				sum, series = sum+m.GetCounter().GetValue(), series+1
			}
		}
	}
	return sum, series
}

func record(key, value string, headers ...string) wire.Record {
	r := wire.Record{Key: []byte(key), Value: []byte(value)}
	for _, header := range headers {
		name, value, _ := strings.Cut(header, "=")
		r.Headers = append(r.Headers, wire.Header{Key: []byte(name), Value: []byte(value)})
	}
	return r
}

var (
	valid     = record("k", "v")
	tombstone = wire.Record{Key: []byte("k")}
)

func TestAcks(t *testing.T) {
	const refused = 99
	for rule, want := range map[string][3]int16{ // for a client that asks for 0, 1 and all
		"acks: all":                     {-1, -1, -1},
		"acks: 1":                       {1, 1, -1},
		"preset: fast":                  {1, 1, -1},
		"on_weak_acks: reject":          {refused, refused, -1},
		"acks: 1, on_weak_acks: reject": {refused, 1, -1},

		"on_weak_acks: reject, mode: observe": {0, 1, -1},
	} {
		f := gateWith(t, rule)
		for i, asked := range []int16{0, 1, -1} {
			v := f.check(asked, valid)
			if v.Refusal != nil && v.Refusal.Code == kerr.PolicyViolation.Code && strings.Contains(f.logged.String(), fmt.Sprintf("acks=%d", asked)) {
				v.Acks = refused
			}
			if v.Acks != want[i] {
				t.Errorf("%s, asked %d: %+v", rule, asked, v)
			}
		}
	}
}

func TestUnmatchedBatchesPassAndAreCounted(t *testing.T) {
	f := gateWith(t, "on_weak_acks: reject, max_record_bytes: 1")
	if v := f.Check(policy.Client{}, "other", 0, wire.NewBatch(wire.CodecNone, []wire.Record{valid, valid}), time.Now()); !reflect.DeepEqual(v, Verdict{}) {
		t.Errorf("got %+v", v)
	}
	if unmatched, _ := f.metric("unmatched_records_total"); unmatched != 2 {
		t.Errorf("counted %v", unmatched)
	}
}

func TestRequire(t *testing.T) {
	type settings = upstream.Settings
	for _, c := range []struct {
		rule     string
		settings settings
		unread   error
		refusal  string
	}{
		{"preset: durable", settings{ReplicationFactor: 3, MinInsyncReplicas: 2}, nil, ""},
		{"preset: durable", settings{ReplicationFactor: 1, MinInsyncReplicas: 2}, nil, "replication factor is 1"},
		{"preset: durable", settings{ReplicationFactor: 3, MinInsyncReplicas: 1}, nil, "min.insync.replicas is 1"},
		{"preset: durable", settings{ReplicationFactor: 3, MinInsyncReplicas: 2, UncleanElection: true}, nil, "unclean.leader.election.enable is true"},
		{"require: {min_insync_replicas: 2}", settings{ReplicationFactor: 1, MinInsyncReplicas: 2}, nil, "replication factor is 1"},
		{"preset: durable", settings{}, upstream.ErrSettingsDenied, "grant it DescribeConfigs"},
		{"preset: durable", settings{ReplicationFactor: 3}, nil, ""},
		{"preset: durable", settings{ReplicationFactor: 3}, upstream.ErrSettingsUnknown, "NOT_ENOUGH_REPLICAS"},
		{"preset: durable", settings{ReplicationFactor: 1}, upstream.ErrSettingsUnknown, "replication factor is 1"},
		{"require: {replication_factor: 3}", settings{ReplicationFactor: 3}, upstream.ErrSettingsUnknown, ""},
		{"preset: durable", settings{}, upstream.ErrSettingsUnsupported, ""},
		{"acks: all", settings{}, upstream.ErrSettingsDenied, ""},
	} {
		f := gateWith(t, c.rule)
		f.settings, f.unread = c.settings, c.unread
		v := f.check(-1, valid)
		if (v.Refusal != nil) != (c.refusal != "") || !strings.Contains(f.logged.String(), c.refusal) {
			t.Errorf("%+v: got %+v and the log %s", c, v.Refusal, &f.logged)
		}
		if n, _ := f.metric("unverified_batches_total"); (n == 1) != errors.Is(c.unread, upstream.ErrSettingsUnsupported) {
			t.Errorf("%+v: %v unverified", c, n)
		}
	}
}

func TestRecordChecksInEveryCodec(t *testing.T) {
	for rule, c := range map[string]struct {
		good, bad wire.Record
		says      string
	}{
		"max_record_bytes: 500":              {record("k", strings.Repeat("v", 499)), record("k", strings.Repeat("v", 499), "h"), "has 501 bytes"},
		"records: {require_key: true}":       {valid, wire.Record{}, "no key"},
		"records: {require_headers: [a, b]}": {record("", "", "b", "a=1"), record("", "", "a=1", "B=1"), `lacks the header "b"`},
		"records: {require_json: true}":      {record("", "1"), record("", ""), "not valid JSON"},
		"records: {json_schema: s.json}":     {record("", `{"amount": 1}`), record("", "{}"), `lacks the required ["amount"]`},
	} {
		lenient, strict := gateWith(t, rule+", on_invalid: dead_letter"), gateWith(t, rule)
		for codec := wire.CodecNone; codec <= wire.CodecZstd; codec++ {
			mixed := wire.NewBatch(codec, []wire.Record{c.good, c.bad, tombstone})
			v := lenient.Check(policy.Client{}, "t", -1, mixed, time.Now())
			if v.Refusal != nil || len(v.Invalid) != 1 || v.Invalid[0].Index != 1 || !strings.Contains(v.Invalid[0].Message, c.says) {
				t.Errorf("%s, %s: %+v, %+v", rule, codec, v.Refusal, v.Invalid)
			}
			if v := strict.Check(policy.Client{}, "t", -1, mixed, time.Now()); v.Refusal == nil || !strings.Contains(v.Refusal.Message, c.says) {
				t.Errorf("%s, %s: reject gave %+v", rule, codec, v.Refusal)
			}
		}
	}
}

func TestBatchesThatCannotBeLookedInto(t *testing.T) {
	f := gateWith(t, "records: {require_key: true}, on_invalid: drop")
	bomb := wire.NewBatch(wire.CodecZstd, []wire.Record{{Value: make([]byte, wire.MaxDecompressed)}})
	if v := f.Check(policy.Client{}, "t", -1, bomb, time.Now()); len(v.Invalid) != 1 || v.Invalid[0].Index != -1 || !strings.Contains(v.Invalid[0].Message, "64MiB") {
		t.Errorf("a batch past the limit got %+v", v.Invalid)
	}
}

func TestMessageIDs(t *testing.T) {
	none := store.MessageID{}
	f := gateWith(t, "dedupe: {header: id}")
	ids := f.check(-1, record("a", "1", "id=x"), record("b", "2", "id=y", "id=x"), record("a", "1", "id=y"), valid, record("a", "1", "id=")).MessageIDs
	elsewhere := f.Check(policy.Client{}, "t2", -1, wire.NewBatch(wire.CodecGzip, []wire.Record{record("a", "1", "id=x")}), time.Now()).MessageIDs
	if ids[0] == none || ids[0] != ids[1] || ids[0] == ids[2] || ids[0] == elsewhere[0] || ids[3] != none || ids[4] != none {
		t.Errorf("got %x and %x", ids, elsewhere)
	}
	if n, _ := f.metric("records_without_id_total"); n != 2 {
		t.Errorf("%v records were counted as without an ID", n)
	}
	byKey := gateWith(t, "dedupe: {key: true}").check(-1, record("x", "1"), tombstone, record("", "1")).MessageIDs
	if !reflect.DeepEqual(byKey, []store.MessageID{ids[0], none, none}) {
		t.Errorf("by key: %x", byKey)
	}
}

func TestClientsThatObeyTheThrottleGetTheRate(t *testing.T) {
	records := []wire.Record{record("k", strings.Repeat("v", 1000)), valid}
	size := len(wire.NewBatch(wire.CodecNone, records))
	for _, rule := range []string{"rate: {records: 200}", fmt.Sprintf("rate: {bytes: %d, records: 9999}", 100*size)} {
		f := gateWith(t, rule)
		start := f.now
		for i := range 1100 {
			// Several clients and topics share the team's allowance.
			v := f.Check(policy.Client{ID: fmt.Sprint(i % 3)}, fmt.Sprint("t", i%2), -1, wire.NewBatch(wire.CodecNone, records), time.Now())
			if v.Refusal != nil || i < 100 && v.Throttle > 0 {
				t.Fatalf("%s: batch %d got %+v", rule, i, v)
			}
			f.now = f.now.Add(v.Throttle)
		}
		if took := f.now.Sub(start); took != 10*time.Second {
			t.Errorf("%s: the burst and 1,000 batches took %v", rule, took)
		}
	}
	f := gateWith(t, "rate: {bytes: 1}")
	if pause := f.check(-1, records...).Throttle; pause != maxThrottle {
		t.Errorf("a huge debt got a pause of %v", pause)
	}
}

func TestObserveChangesNothingAndReports(t *testing.T) {
	f := gateWith(t, "mode: observe, records: {require_key: true}, on_invalid: drop, dedupe: {key: true, window: 1s}, rate: {records: 3}, require: {replication_factor: 2}")
	verdicts := []Verdict{f.check(1, valid)}
	f.settings.ReplicationFactor = 2
	verdicts = append(verdicts, f.check(1, valid, valid, wire.Record{}), f.check(1, record("other", "v")))
	f.now = f.now.Add(time.Minute)
	for _, v := range append(verdicts, f.check(1, valid)) {
		if !reflect.DeepEqual(v, Verdict{Acks: 1}) {
			t.Errorf("got %+v", v)
		}
	}
	seen, _ := f.Traffic()
	want := map[string]int64{"reject": 1, "upgrade": 5, "drop": 1, "dedupe": 1, "throttle": 1}
	if len(seen) != 1 || !reflect.DeepEqual(seen[0].Observed, want) || seen[0].AcksGot != "1" || seen[0].Records != 6 || seen[0].Team != "pay" {
		t.Errorf("got %+v", seen)
	}
	if sum, series := f.metric("observed_records_total"); sum != 9 || series != 5 || !strings.Contains(f.logged.String(), "would=drop") {
		t.Errorf("counted %v in %d series, and logged %s", sum, series, &f.logged)
	}
}

func TestTablesAreBounded(t *testing.T) {
	f, batch := gateWith(t, "acks: all"), wire.NewBatch(wire.CodecNone, []wire.Record{valid})
	f.Check(policy.Client{}, "t\xff", -1, batch, time.Now())
	for i := range maxFlows + 9 {
		f.Check(policy.Client{}, fmt.Sprint("t", i), -1, batch, time.Now())
	}
	seen, unlisted := f.Traffic()
	if sum, series := f.metric("admitted_records_total"); sum != maxFlows+10 || series != maxLabelPairs || len(seen) != maxFlows || unlisted != 10 {
		t.Errorf("%v records in %d series; %d flows and %d batches beyond", sum, series, len(seen), unlisted)
	}
	for i := range 2 * maxLabelTeams {
		f.Labels(fmt.Sprint(i), "t")
	}
	if team, topic := f.Labels("late", "t"); team != otherLabel || topic != otherLabel || len(f.labels.all) > maxLabelPairs+maxLabelTeams+1 {
		t.Errorf("got %s and %s, of %d", team, topic, len(f.labels.all))
	}
	f.now = f.now.Add(2 * flowIdle)
	f.Check(policy.Client{ID: "new"}, "t", -1, batch, time.Now())
	if seen, _ = f.Traffic(); len(seen) != 1 {
		t.Errorf("%d flows are left after idle ones made room", len(seen))
	}
}

func TestOnlyARuleAboutRecordsLooksInside(t *testing.T) {
	garbled := wire.NewBatch(wire.CodecGzip, []wire.Record{valid})
	clear(garbled[wire.BatchHeaderSize:])
	for rule, looks := range map[string]bool{"acks: all": false, "on_weak_acks: reject, rate: {bytes: 1GB}": false, "records: {require_key: true}": true} {
		if v := gateWith(t, rule).Check(policy.Client{}, "t", -1, garbled, time.Now()); (v.Refusal != nil) != looks {
			t.Errorf("%s: %+v", rule, v)
		}
	}
}

func TestLookingInsideAllocatesNothingForEachRecord(t *testing.T) {
	f := gateWith(t, "records: {require_key: true, require_headers: [trace]}")
	batch := wire.NewBatch(wire.CodecSnappy, slices.Repeat([]wire.Record{record("key", "value", "trace", "1")}, 500))
	if n := testing.AllocsPerRun(100, func() {
		if v := f.Check(policy.Client{}, "t", -1, batch, time.Now()); v.Refusal != nil {
			t.Fatal(v.Refusal)
		}
	}); n > 10 { // a few for 500 records; the race detector has pools drop buffers at random
		t.Errorf("%v allocations a batch", n)
	}
}

func TestTheHealthyPathAllocatesNothing(t *testing.T) {
	f, batch := gateWith(t, "preset: durable, max_record_bytes: 1MiB, rate: {bytes: 1GB}"), wire.NewBatch(wire.CodecNone, []wire.Record{valid})
	f.settings = upstream.Settings{ReplicationFactor: 3, MinInsyncReplicas: 2}
	if n := testing.AllocsPerRun(100, func() { f.Check(policy.Client{ID: "app"}, "t", 1, batch, time.Now()) }); n != 0 {
		t.Errorf("%v allocations a batch", n)
	}
}
