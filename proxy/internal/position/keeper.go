package position

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weirmq/weir/internal/fsutil"
)

// Keeper holds the Ledger of the decision in force, and keeps it in a file. It is safe for concurrent use.
type Keeper struct {
	path    string
	current atomic.Pointer[Ledger]
	mu      sync.Mutex // orders the changes of current
}

// CheckFormat refuses a file that a newer release has written. It changes nothing.
func CheckFormat(path string) error {
	data, _ := os.ReadFile(path) // Open reports any other fault
	var s struct{ Format int }
	_ = json.Unmarshal(data, &s)
	if s.Format > savedFormat {
		return fmt.Errorf("%s: written in a format newer than this release knows; run the newer release", path)
	}
	return nil
}

// Open reads the file at path, if there is one. The Keeper works even with an error, but remembers nothing.
func Open(now time.Time, path string, decision Decision) (*Keeper, error) {
	k := &Keeper{path: path}
	k.current.Store(NewLedger(decision))
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return k, nil
	}
	var s saved
	if err == nil {
		err = json.Unmarshal(data, &s)
	}
	if err == nil && s.Format != savedFormat {
		err = fmt.Errorf("it is not in format %d", savedFormat)
	}
	if err != nil {
		return k, fmt.Errorf("%s: %w", path, err)
	}
	k.current.Store(s.restore(now, decision))
	return k, nil
}

// Under returns the Ledger for a request that is served under a decision. If a later one is in force by now,
// it gets a Ledger of its own, so that what the old cluster says explains nothing on the new.
func (k *Keeper) Under(now time.Time, decision Decision) *Ledger {
	if l := k.current.Load(); l.decision.Number == decision.Number {
		return l
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	l := k.current.Load()
	switch {
	case l.decision.Number > decision.Number:
		return NewLedger(decision)
	case l.decision.Number < decision.Number:
		l = l.Next(now, decision)
		k.current.Store(l)
	}
	return l
}

// Save writes the file if it is behind. Two calls must not overlap.
func (k *Keeper) Save() error {
	l := k.current.Load()
	s := l.save()
	if s == nil {
		return nil
	}
	data, err := json.Marshal(s)
	if err == nil {
		err = fsutil.WriteFile(k.path, data)
	}
	if err != nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.unsaved = true
	}
	return err
}
