package replica

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/weirmq/weir/broker/internal/log"
)

// removedFolders are those of former replicas, which wait out file.delete.delay.ms.
type removedFolders struct {
	mu      sync.Mutex
	waiting []removedFolder
}

type removedFolder struct {
	path  string
	since time.Time
	delay time.Duration
}

// removeFolder deletes the folder of a retired replica, or sets it aside if its topic asks for a delay.
func (m *Manager) removeFolder(p *partition) error {
	if p.log == nil || p.log.FileDeleteDelay() == 0 {
		return log.Remove(m.fs, m.folder(p))
	}
	now := m.now()
	path, err := log.SetAside(m.fs, m.folder(p), fmt.Sprint(now.UnixMilli(), "."))
	if err != nil {
		return err
	}
	m.removed.mu.Lock()
	defer m.removed.mu.Unlock()
	m.removed.waiting = append(m.removed.waiting, removedFolder{path, now, p.log.FileDeleteDelay()})
	return nil
}

// removeDueFolders deletes those whose delay has passed. One that resists is removed at the next start.
func (m *Manager) removeDueFolders() {
	var due []string
	now := m.now()
	m.removed.mu.Lock()
	m.removed.waiting = slices.DeleteFunc(m.removed.waiting, func(f removedFolder) bool {
		if now.Sub(f.since) < f.delay {
			return false
		}
		due = append(due, f.path)
		return true
	})
	m.removed.mu.Unlock()
	m.each(len(due), func(i int) {
		if err := m.fs.Remove(due[i]); err != nil {
			m.metrics.storageErrors.Inc()
			m.noisy.Error("cannot remove a log", "dir", due[i], "error", err)
		}
	})
}
