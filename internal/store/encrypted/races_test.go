package encrypted

import (
	"bytes"
	"context"
	"errors"
	"testing"
	"time"

	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/internal/store/redis"
	"github.com/weirmq/weir/internal/store/storetest"
	"github.com/weirmq/weir/test/harness"
)

// overtaken lets another sidecar write between each reading of notes and what follows it.
type overtaken struct {
	*redis.Store
	meanwhile func()
}

func (o *overtaken) Notes(ctx context.Context, prefix, after string, limit int) ([]store.Note, error) {
	defer o.meanwhile()
	return o.Store.Notes(ctx, prefix, after, limit)
}

func TestEncryptingNotesUndoesNoOtherSidecarsWrite(t *testing.T) {
	t.Parallel()
	backend := inRedis(t, harness.StartRedis(t), "notes", t.TempDir(), 1<<20).(*redis.Store)
	plain := []byte("\x01plain")
	check(t, backend.Commit(t.Context(), &store.Tx{Notes: []store.Note{{Key: "changed", Body: plain}, {Key: "deleted", Body: plain}, {Key: "left", Body: plain}}}))
	slow := &overtaken{backend, func() {}}
	s, other := over(t, slow, nowKey), over(t, backend, nowKey)
	slow.meanwhile = func() {
		check(t, other.Commit(t.Context(), &store.Tx{Notes: []store.Note{{Key: "changed", Body: []byte("\x01newer")}, {Key: "deleted"}}}))
		slow.meanwhile = func() {}
	}
	check(t, s.sealPlainNotes(t.Context()))

	notes, err := other.Notes(t.Context(), "", "", 9)
	if check(t, err); len(notes) != 2 || string(notes[0].Body) != "\x01newer" || !bytes.Equal(notes[1].Body, plain) {
		t.Errorf("the notes are %q", notes)
	}
	raw, err := backend.Notes(t.Context(), "left", "", 1)
	if check(t, err); !isSealed(raw[0]) {
		t.Error("a note is still plain")
	}
}

func TestOnlyAKeyThatNobodyHasHadEndsAnOutboxsWait(t *testing.T) {
	t.Parallel()
	backend := embedded(t, t.TempDir(), 1<<20)
	s, outbox := over(t, backend, nowKey), store.OutboxKey{Partition: orders}
	stranger, entry := keysOf(t, oldKey), storetest.Entry(store.Outbox, orders, "a")
	read := func(age time.Duration) error {
		t.Helper()
		entry.Changed = time.Now().Add(-age)
		tx := store.Tx{Rewrite: sealEntries(stranger.first(), []store.Entry{entry}, new(buffers))}
		check(t, backend.Commit(t.Context(), &tx))
		entry.Revision++
		_, err := s.ReadOutbox(t.Context(), outbox, 0, 9, 1<<20)
		return err
	}
	check(t, s.Commit(t.Context(), &store.Tx{Add: []store.Entry{entry}}))
	entry.Revision = 1
	if err := read(0); !errors.Is(err, ErrKey) {
		t.Errorf("a recent entry gave %v", err)
	}
	told := keyNote{ID: stranger.firstID(), Used: true}.note()
	check(t, backend.Commit(t.Context(), &store.Tx{Notes: []store.Note{told}}))
	if err := read(time.Hour); !errors.Is(err, ErrKey) {
		t.Errorf("a key that the store has had gave %v", err)
	}
	check(t, backend.Commit(t.Context(), &store.Tx{Notes: []store.Note{{Key: told.Key}}}))
	check(t, read(time.Hour))

	kept, err := over(t, backend, nowKey, oldKey).Entries(t.Context(), []store.EntryID{entry.ID})
	if check(t, err); kept[0].State != store.Dead || !bytes.Equal(kept[0].Batch, entry.Batch) {
		t.Errorf("with its key the entry is %+v", kept[0])
	}
}
