package injector

import (
	"crypto/sha256"
	"encoding/json"
	"maps"
	"sync"
	"time"
)

// rewriteInterval bounds how long something that was changed or deleted by hand stays so.
const rewriteInterval = 5 * time.Minute

// memory knows what was written lately, so that a pass over an unchanged fleet writes nothing.
type memory struct {
	mu     sync.Mutex
	writes map[string]write
}

type write struct {
	digest [sha256.Size]byte
	at     time.Time
}

func digestOf[T any](contents T) [sha256.Size]byte {
	return sha256.Sum256(must(json.Marshal(contents)))
}

// once calls do, unless it has lately succeeded for the same key and contents.
func once[T any](m *memory, key string, contents T, do func() error) error {
	digest := digestOf(contents)
	m.mu.Lock()
	last := m.writes[key]
	m.mu.Unlock()
	if last.digest == digest && time.Since(last.at) < rewriteInterval {
		return nil
	}
	if err := do(); err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	maps.DeleteFunc(m.writes, func(_ string, w write) bool { return time.Since(w.at) >= rewriteInterval })
	m.writes[key] = write{digest, time.Now()}
	return nil
}
