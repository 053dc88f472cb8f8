package reload

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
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
			// With no last good policy, a file that says nothing has only its name.
			opts.DataDir = t.TempDir()
			if !strings.Contains(broken, ":") {
				must(t, os.Rename(filepath.Join(opts.Path, "company.yaml"), filepath.Join(opts.Path, "baseline.yaml")))
			}
			if _, err := New(opts); err == nil {
				t.Errorf("team %q, file %q: a new sidecar starts without the floor", pinned, broken)
			}
		}
	}
}

func TestAnotherTeamsGarbledFileStopsNoFirstStart(t *testing.T) {
	for _, garbled := range []string{"", "\x00\x00", "{{{", "<<<<<<< HEAD", "tema: web"} {
		opts := Options{Path: t.TempDir(), DataDir: t.TempDir(), Team: "pay", Logger: slog.New(slog.DiscardHandler)}
		write(t, filepath.Join(opts.Path, "pay.yaml"), "team: pay\nrules: {topics: pay, acks: 1}")
		write(t, filepath.Join(opts.Path, "company.yaml"), "baseline: {topics: '*', acks: all}")
		write(t, filepath.Join(opts.Path, "web.yaml"), garbled)
		started, err := New(opts)
		must(t, err)
		if warnings := strings.Join(started.Status().Warnings, "\n"); acks(started, "pay") != "all" || !strings.Contains(warnings, "web.yaml") {
			t.Errorf("with %q, acks are %s, and the warnings: %s", garbled, acks(started, "pay"), warnings)
		}
	}
}
