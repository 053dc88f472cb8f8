package broker

import (
	"context"
	"fmt"
	"syscall"
	"time"

	"github.com/weirmq/weir/broker/internal/log"
	"github.com/weirmq/weir/broker/internal/vfs"
)

// disk is the file system under the logs, and whether it hangs.
type disk struct {
	*vfs.Watched
	hung chan struct{} // closed once err is set
	err  error
}

func newDisk(fs vfs.FS) *disk { return &disk{Watched: vfs.Watch(fs), hung: make(chan struct{})} }

// watchDisk takes the broker out of the cluster if its disk hangs. Heartbeats touch no disk, so it would otherwise
// go on leading. It cannot ask to be relieved, since it may be the controller itself: it shuts its peer port,
// and the others take it for dead.
func (b *Broker) watchDisk(ctx context.Context, limit time.Duration) {
	if !b.disk.AwaitHang(ctx, limit) {
		return
	}
	b.disk.err = fmt.Errorf("the disk under %s has not responded for %v (broker.disk.timeout.ms); check it, and start the broker again", b.cfg.DataDir, limit)
	b.node.Abandon(b.disk.err)
	close(b.disk.hung)
}

// writers gives logs a quarter of the process's descriptors to keep. Connections and reads need the rest.
func writers() *log.Writers {
	limit := syscall.Rlimit{Cur: 1024}
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) // the usual least stands in
	return log.NewWriters(int64(limit.Cur / 4))
}
