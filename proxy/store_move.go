package proxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/weirmq/weir/config"
	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/internal/store/bolt"
	"github.com/weirmq/weir/internal/store/encrypted"
)

// Bounds on one commit of a move.
const (
	moveItems   = 256
	moveBytes   = 4 << 20
	moveTimeout = time.Minute
)

// moveEmbeddedStore moves all that an embedded store holds to Redis, and removes it. It can be interrupted at any point and run again.
func moveEmbeddedStore(ctx context.Context, cfg *config.Config, shared store.Store, options encrypted.Options) error {
	log := options.Logger
	dir := embeddedStoreDir(cfg)
	emptied := dir + ".moved" // so that half a store is never opened
	if err := os.RemoveAll(emptied); err != nil {
		return err
	}
	if _, err := os.Stat(dir); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err := checkSameCluster(ctx, cfg, shared); err != nil {
		return err
	}
	backend, err := bolt.Open(dir, bolt.Options{MaxBytes: cfg.Store.MaxBytes, Logger: log})
	if err != nil {
		return err
	}
	embedded, err := encrypt(ctx, backend, options)
	if err != nil {
		return err
	}
	log.Info("moving the embedded store to redis", "path", dir)
	m := &move{from: embedded, backend: backend, to: shared}
	if err := errors.Join(m.run(ctx), embedded.Close()); err != nil {
		return fmt.Errorf("cannot move the embedded store in %s to redis: %w. Nothing is lost: mend that and start again, and the move goes on", dir, err)
	}
	log.Info("moved the embedded store to redis", "records", m.records)
	if err := os.Rename(dir, emptied); err != nil {
		return err
	}
	return os.RemoveAll(emptied)
}

// checkSameCluster keeps records out of a namespace whose sidecars would deliver them to another cluster.
func checkSameCluster(ctx context.Context, cfg *config.Config, shared store.Values) error {
	former := *cfg
	former.Store.Redis = nil
	own, _, err := upstream.Remembered(ctx, rememberingOptions(&former, nil))
	if err != nil {
		return err
	}
	namespace := rememberingOptions(cfg, shared)
	namespace.DataDir = ""
	theirs, _, err := upstream.Remembered(ctx, namespace)
	if err != nil {
		return err
	}
	if theirs != "" && theirs != cmp.Or(cfg.Upstream.ClusterID, own, theirs) && theirs != own {
		return &ConfigError{fmt.Errorf("%w: namespace %s is for cluster %q, and the embedded store for cluster %q; "+
			"give each cluster's sidecars a store.namespace of their own", upstream.ErrStoreOfOtherCluster, cfg.Store.Namespace, theirs, own)}
	}
	return nil
}

type move struct {
	from    *encrypted.Store
	backend *bolt.Store // of from
	to      store.Store
	records int64
}

// run moves the entries last, so that what keeps them from being doubled is there before any can be sent.
func (m *move) run(ctx context.Context) error {
	for _, step := range []func(context.Context) error{m.lanes, m.claims, m.notes, m.outboxes, m.letters} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (m *move) commit(ctx context.Context, tx *store.Tx) error {
	ctx, cancel := context.WithTimeout(ctx, moveTimeout)
	defer cancel()
	return m.to.Commit(ctx, tx)
}

func (m *move) lanes(ctx context.Context) error {
	return m.from.LaneKeys(ctx, time.Time{}, func(keys []store.LaneKey) error {
		for some := range slices.Chunk(keys, moveItems) {
			if err := m.someLanes(ctx, some); err != nil {
				return err
			}
		}
		return nil
	})
}

// someLanes leaves out the records of which the namespace has newer ones.
func (m *move) someLanes(ctx context.Context, keys []store.LaneKey) error {
	lanes, err := m.from.Lanes(ctx, keys)
	if err != nil {
		return err
	}
	shared, err := m.to.Lanes(ctx, keys)
	if err != nil {
		return err
	}
	changed := map[store.LaneKey]time.Time{}
	for _, lane := range shared {
		changed[lane.Key] = lane.Changed
	}
	lanes = slices.DeleteFunc(lanes, func(lane store.Lane) bool { return !lane.Changed.After(changed[lane.Key]) })
	return m.commit(ctx, &store.Tx{Lanes: lanes})
}

func (m *move) claims(ctx context.Context) error {
	var after store.MessageID
	for {
		claims, err := m.backend.Claims(ctx, after, 16*moveItems)
		if err != nil || len(claims) == 0 {
			return err
		}
		after = claims[len(claims)-1].ID
		claims, err = m.from.OpenClaims(ctx, claims)
		if err != nil {
			return err
		}
		if err := m.claim(ctx, claims); err != nil {
			return err
		}
	}
}

// claim leaves out the message IDs that the namespace knows already.
func (m *move) claim(ctx context.Context, claims []store.Claim) error {
	for {
		err := m.commit(ctx, &store.Tx{Claims: claims})
		seen, someSeen := errors.AsType[*store.SeenError](err)
		if !someSeen {
			return err
		}
		known := map[store.MessageID]bool{}
		for _, id := range seen.IDs {
			known[id] = true
		}
		claims = slices.DeleteFunc(claims, func(c store.Claim) bool { return known[c.ID] })
	}
}

func (m *move) notes(ctx context.Context) error {
	for {
		notes, err := m.from.Notes(ctx, "", "", moveItems)
		if err != nil || len(notes) == 0 {
			return err
		}
		if err := m.commit(ctx, &store.Tx{Notes: notes}); err != nil {
			return err
		}
		for i := range notes {
			notes[i].Body = nil
		}
		if err := m.from.Commit(ctx, &store.Tx{Notes: notes}); err != nil {
			return err
		}
	}
}

func (m *move) outboxes(ctx context.Context) error {
	backlogs, err := m.from.Outboxes(ctx)
	if err != nil {
		return err
	}
	for _, backlog := range backlogs {
		err := m.entries(ctx, func() ([]store.Entry, error) {
			page, err := m.from.ReadOutbox(ctx, backlog.Key(), 0, moveItems, moveBytes)
			return page.Entries, err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// letters moves the dead letters and the history of replays.
func (m *move) letters(ctx context.Context) error {
	groups, err := m.from.Groups(ctx)
	if err != nil {
		return err
	}
	for _, group := range groups {
		if err := m.entries(ctx, func() ([]store.Entry, error) { return m.firstOf(ctx, group.GroupKey) }); err != nil {
			return err
		}
	}
	return nil
}

func (m *move) firstOf(ctx context.Context, group store.GroupKey) ([]store.Entry, error) {
	metas, err := m.from.Scan(ctx, group, store.Place{}, moveItems)
	if err != nil {
		return nil, err
	}
	var ids []store.EntryID
	for i, bytes := 0, 0; i < len(metas) && bytes < moveBytes; i++ {
		ids = append(ids, metas[i].ID)
		bytes += int(metas[i].Bytes)
	}
	return m.from.Entries(ctx, ids)
}

// entries moves what first returns, until that is nothing.
func (m *move) entries(ctx context.Context, first func() ([]store.Entry, error)) error {
	for {
		entries, err := first()
		if err != nil || len(entries) == 0 {
			return err
		}
		if err := m.handOver(ctx, entries); err != nil {
			return err
		}
	}
}

// handOver adds entries to Redis and deletes them here. After a crash between the two, another sidecar may have
// delivered them, so that their absence from Redis proves nothing. A note that is added with them does.
func (m *move) handOver(ctx context.Context, entries []store.Entry) error {
	key := "moved/" + entries[0].ID.String()
	notes, err := m.to.Notes(ctx, key, "", 1)
	if err != nil {
		return err
	}
	if len(notes) == 0 {
		note, err := store.NewNote(key, len(entries))
		if err != nil {
			return err
		}
		notes = []store.Note{note}
		if err := m.commit(ctx, &store.Tx{Add: entries, Notes: notes, Moved: true}); err != nil {
			return err
		}
	}
	added, err := store.DecodeNote[int](notes[0])
	if err != nil {
		return err
	}
	var moved store.Tx
	for _, e := range entries[:min(added, len(entries))] {
		moved.Delete = append(moved.Delete, e.Ref())
		m.records += int64(e.Records)
	}
	if err := m.from.Commit(ctx, &moved); err != nil {
		return err
	}
	return m.commit(ctx, &store.Tx{Notes: []store.Note{{Key: key}}})
}
