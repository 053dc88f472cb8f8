package encrypted

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/weirmq/weir/internal/store"
)

const (
	// tickEvery is how soon a sidecar notices a changed key file, or another sidecar's keys.
	tickEvery   = time.Second
	stepTimeout = 10 * time.Second
	// lookPausePerSidecar keeps what a fleet reads of its keyring in proportion to its size.
	lookPausePerSidecar = 100 * time.Millisecond
	// retryAfter is the pause after a pass that left entries under another key.
	retryAfter = 15 * time.Second
)

// Run is a sidecar's part, until ctx ends: it follows the key file, tells the
// other sidecars of a shared store which keys it has, and encrypts all with the first key.
func (s *Store) Run(ctx context.Context) {
	var running sync.WaitGroup
	if s.shared() {
		running.Go(func() { s.announce(ctx) })
	}
	if s.keys.Load() != nil {
		due := make(chan struct{}, 1)
		running.Go(func() { s.followKeys(ctx, due) })
		running.Go(func() { s.reencryptWhen(ctx, due) })
	}
	running.Wait()
}

func pause(ctx context.Context, d time.Duration) (goOn bool) {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// announce keeps this sidecar's note up to date, and deletes it at the end.
func (s *Store) announce(ctx context.Context) {
	var last sidecarNote
	for goOn := true; goOn; goOn = pause(ctx, tickEvery) {
		now := sidecarNote{Keys: s.keys.Load().ids(), Time: time.Now()}
		if !s.backend.Leased() || slices.Equal(now.Keys, last.Keys) && now.Time.Sub(last.Time) < announceEvery {
			continue
		}
		if s.writeOwnNote(ctx, now) == nil { // the back end reports its own outages
			last = now
		}
	}
	if s.backend.Leased() {
		ending, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_ = s.backend.Commit(ending, &store.Tx{Notes: []store.Note{{Key: sidecarPrefix + s.name}}}) // else it times out
	}
}

func (s *Store) writeOwnNote(ctx context.Context, own sidecarNote) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	keys, errKeys := s.backend.Notes(ctx, keyPrefix, "", 1)
	// Each sidecar looks at a few others, chosen by chance, to delete the notes of those that were killed.
	others, errOthers := s.backend.Notes(ctx, sidecarPrefix, sidecarPrefix+rand.Text(), 16)
	if err := cmp.Or(errKeys, errOthers); err != nil {
		return err
	}
	if len(own.Keys) == 0 && len(keys) > 0 {
		s.log.Error("other sidecars encrypt this namespace, and this one cannot read their records; set store.key_file and restart it")
	}
	var tx store.Tx
	for _, note := range others {
		if _, running := readSidecar(note); !running {
			tx.Notes = append(tx.Notes, store.Note{Key: note.Key})
		}
	}
	tx.Notes = append(tx.Notes, must(store.NewNote(sidecarPrefix+s.name, own)))
	return s.backend.Commit(ctx, &tx)
}

func (s *Store) followKeys(ctx context.Context, due chan<- struct{}) {
	fileFailure := ""
	var nextLook time.Time
	for goOn := true; goOn; goOn = pause(ctx, tickEvery) {
		before := s.keys.Load()
		if err := s.reloadKeys(); err == nil {
			fileFailure = ""
		} else if err.Error() != fileFailure {
			fileFailure = err.Error()
			s.log.Error("cannot reload the store's keys; the earlier ones stay in use", "error", err)
		}
		if s.keys.Load() == before && time.Now().Before(nextLook) {
			continue
		}
		ring, err := s.updateKeyring(ctx)
		if errors.Is(err, ErrKey) {
			s.log.Error("the keys do not fit the store, which takes no records until they do", "error", err)
		}
		if err != nil {
			nextLook = time.Time{}
			continue
		}
		nextLook = time.Now().Add(time.Duration(len(ring.sidecars)) * lookPausePerSidecar)
		if len(ring.retiring(s.keys.Load().firstID())) > 0 {
			select {
			case due <- struct{}{}:
			default:
			}
		}
	}
}

func (s *Store) reloadKeys() error {
	keys := s.keys.Load()
	next, err := keys.reload()
	if next != keys {
		s.keys.Store(next)
		s.log.Info("reloaded the store's keys", "encrypts_with", next.firstID().String(), "keys", len(next.file))
	}
	return err
}

func (s *Store) reencryptWhen(ctx context.Context, due <-chan struct{}) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-due:
		}
		if err := s.reencrypt(ctx); err != nil && ctx.Err() == nil {
			s.log.Warn("not all of the store is encrypted with the first key yet; this is tried again", "error", err)
			pause(ctx, retryAfter)
		}
	}
}
