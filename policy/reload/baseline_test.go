package reload

import (
	"log/slog"
	"path/filepath"
	"testing"
)

func TestABrokenBaselineNeverLowersTheFloor(t *testing.T) {
	for _, pinned := range []string{"", "pay"} {
		for _, broken := range []string{"", "# gone", "\x00\x00", "baseline: {topics: '*', acks: [", "basline: {topics: '*', acks: all}",
			"baseline: {topics: '*', ack: all}", "team: x\nbaseline: {topics: '*', acks: all}", "team: x\nbaseline: {"} {
			opts := Options{Path: t.TempDir(), DataDir: t.TempDir(), Team: pinned, Logger: slog.New(slog.DiscardHandler)}
			write(t, filepath.Join(opts.Path, "pay.yaml"), "team: pay\nrules: {topics: pay, acks: 1}")
			write(t, filepath.Join(opts.Path, "company.yaml"), "baseline: {topics: '*', acks: all}")
			running, err := New(opts)
			must(t, err)
			running.Keep()
			hash := running.Status().Hash

			write(t, filepath.Join(opts.Path, "company.yaml"), broken)
			running.reload()
			restarted, err := New(opts)
			must(t, err)
			for _, r := range []*Reloader{running, restarted} {
				if status := r.Status(); acks(r, "pay") != "all" || acks(r, "other") != "all" || status.Hash != hash || len(status.Errors) == 0 {
					t.Errorf("team %q, file %q: acks are %s and %s under %+v", pinned, broken, acks(r, "pay"), acks(r, "other"), status)
				}
			}
			opts.DataDir = t.TempDir()
			if _, err := New(opts); err == nil {
				t.Errorf("team %q, file %q: a new sidecar starts without the floor", pinned, broken)
			}
		}
	}
}
