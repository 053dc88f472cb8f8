package admission

import (
	"os"
	"path/filepath"
	"reflect"
	"testing"

	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/policy"
)

// gateUnder has a baseline over every topic, in flow style, and no team.
func gateUnder(t *testing.T, baseline string) *fixture {
	file := filepath.Join(t.TempDir(), "company.yaml")
	if err := os.WriteFile(file, []byte("baseline: {topics: '*', "+baseline+"}"), 0o600); err != nil {
		t.Fatal(err)
	}
	set, err := policy.Load(file, policy.Options{})
	if err != nil {
		t.Fatal(err)
	}
	f := gateWith(t, "")
	f.opts.Policies.Store(set)
	return f
}

func TestABaselineAloneTouchesOnlyWhatFallsShort(t *testing.T) {
	f := gateUnder(t, "acks: all")
	if v := f.check(-1, valid); !reflect.DeepEqual(v, Verdict{Acks: -1}) {
		t.Errorf("a client with acks=all got %+v", v)
	}
	if v := f.check(0, valid); v.Acks != -1 || v.Rule == nil || v.Rule.TakesCustody() {
		t.Errorf("a client with acks=0 got %+v", v)
	}
	if v := f.checkInTransaction(1, 0, 1, valid); !reflect.DeepEqual(v, Verdict{Acks: -1}) {
		t.Errorf("a transaction got %+v", v)
	}
	if v := gateUnder(t, "mode: observe, acks: all").check(1, valid); !reflect.DeepEqual(v, Verdict{Acks: 1}) {
		t.Errorf("under mode: observe it got %+v", v)
	}
}

func TestABaselineChecksTransactionsAndReplays(t *testing.T) {
	f := gateUnder(t, "records: {require_key: true}")
	if v := f.checkInTransaction(1, 0, -1, keyless); v.Refusal == nil || f.MayCommit(policy.Client{ID: "app"}, 1, 0) {
		t.Errorf("a transaction got %+v", v)
	}
	if check := RecordCheck(f.opts.Policies.Load(), nil, "gone", "app", "t"); check == nil || check(&keyless) == nil {
		t.Error("a replay gets past the baseline")
	}
}

func TestABaselineSpoolsOnlyWhereThatIsSafe(t *testing.T) {
	for name, c := range map[string]struct {
		prepare func(*fixture)
		spools  bool
	}{
		"a durable store":         {func(*fixture) {}, true},
		"a volatile one":          {func(f *fixture) { f.opts.Durable = func() bool { return false } }, false},
		"a compacted topic":       {func(f *fixture) { f.settings.CleanupPolicy = "compact" }, false},
		"one that may be as well": {func(f *fixture) { f.unread = upstream.ErrSettingsDenied }, false},
	} {
		f := gateUnder(t, "acks: all, max_record_bytes: 1MiB")
		f.opts.Durable = func() bool { return true }
		c.prepare(f)
		for acks, want := range map[int16]bool{0: c.spools, 1: c.spools, -1: false} {
			if rule := f.check(acks, valid).Rule; rule.TakesCustody() != want || rule.ForState == want {
				t.Errorf("%s, acks=%d: on_exhausted is %s", name, acks, rule.OnExhausted)
			}
		}
	}
}
