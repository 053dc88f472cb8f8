package log

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/weirmq/weir/broker/internal/vfs"
)

// takeDescriptors leaves the process no descriptor until the test ends, as a flood of connections does.
func takeDescriptors(f *fixture, t *testing.T) {
	var limit syscall.Rlimit
	f.ok(syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	f.ok(syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 64, Max: limit.Max}))
	t.Cleanup(func() { f.ok(syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit)) })
	for {
		file, err := os.Open(os.DevNull)
		if errors.Is(err, syscall.EMFILE) {
			return
		}
		f.ok(err)
		t.Cleanup(func() { _ = file.Close() })
	}
}

// It does not run in parallel, since the limit is the whole process's.
func TestLackOfDescriptorsDoesNotFailALog(t *testing.T) {
	for name, job := range map[string]func(*Log) error{
		"the first sync of a segment": (*Log).Sync,
		"retention": func(l *Log) error {
			l.FollowStart(2)
			return l.retain(l.config.Load().withoutRetention(), dawn)
		},
		"the listing in a swap": func(l *Log) error {
			_, err := l.fs.List(l.dir)
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := &fixture{t: t, config: DefaultConfig(), now: dawn}
			f.config.SegmentAge = time.Second
			var err error
			f.Log, err = Open(Options{FS: vfs.OS, Dir: filepath.Join(t.TempDir(), "orders-0"), TopicID: testTopicID, Config: f.config}, f.now)
			f.ok(err)
			t.Cleanup(func() { f.ok(f.Close()) })
			for range 4 {
				f.now = f.now.Add(time.Minute)
				batch, err := f.Prepare(f.batch("key=value"), FromClient, f.now)
				f.ok(err)
				f.ok(f.checkpoint())
				_, err = f.Append(batch, 0, f.now) // to a new segment
				f.ok(err)
			}
			f.SetHighWatermark(4)

			takeDescriptors(f, t)
			f.ok(job(f.Log))
			f.ok(f.Err())
		})
	}
}
