package controller

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/hashicorp/go-hclog"
	"go.etcd.io/bbolt"
)

func TestStoreIgnoresAnUnfinishedSnapshot(t *testing.T) {
	dir := t.TempDir()
	must(t, os.MkdirAll(filepath.Join(dir, raftDir, snapshotsDir, "2-600-1700000000000.tmp"), 0o700))
	s, err := openStore(dir, hclog.NewNullLogger())
	must(t, err)
	must(t, s.Close())
}

func TestStoreOpensWhatACrashInTheFirstStartLeaves(t *testing.T) {
	for name, leave := range map[string]func(path string) error{
		"an empty file": func(path string) error { return os.WriteFile(path, nil, 0o600) },
		"no buckets": func(path string) error {
			db, err := bbolt.Open(path, 0o600, nil)
			if err != nil {
				return err
			}
			return db.Close()
		},
	} {
		dir := t.TempDir()
		if err := os.Mkdir(filepath.Join(dir, raftDir), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := leave(filepath.Join(dir, raftDir, raftFile)); err != nil {
			t.Fatal(err)
		}
		s, err := openStore(dir, hclog.NewNullLogger())
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		s.Close()
	}
}
