package broker

import (
	"cmp"
	"log/slog"
	"os"

	"github.com/weirmq/weir/broker/internal/controller"
	"github.com/weirmq/weir/internal/fsutil"
)

// RecoverController is the last resort for a cluster in which a majority of the voters have lost their data
// folders. It lets the voter that owns dataDir form the controller by itself, and returns the names of the topics
// that it knows. Every broker must be stopped.
func RecoverController(dataDir string, log *slog.Logger) (topics []string, _ error) {
	if _, err := os.Stat(dataDir); err != nil { // locking would make it
		return nil, err
	}
	lock, err := fsutil.LockDir(dataDir)
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	img, err := controller.Recover(dataDir, cmp.Or(log, slog.Default()))
	if err != nil {
		return nil, err
	}
	for _, t := range img.SortedTopics() {
		topics = append(topics, t.Name)
	}
	return topics, nil
}
