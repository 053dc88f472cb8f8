package controller

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/hashicorp/raft"

	"github.com/weirmq/weir/broker/internal/meta"
)

// A Raft entry and a snapshot are both a meta.Delta:
//
//	format:1  JSON
//
// The format is the cluster's once the Delta is applied, so a release that does not know it stops rather than drop fields.
func encodeDelta(d *meta.Delta, before meta.Format) ([]byte, error) {
	raw, err := json.Marshal(d)
	return append([]byte{byte(max(before, d.Format))}, raw...), err
}

func checkDeltaFormat(raw []byte) error {
	switch {
	case len(raw) == 0 || raw[0] == 0:
		return errors.New("the controller's log is damaged: empty the data folder, so that the broker copies its data again")
	case meta.Format(raw[0]) > meta.LatestFormat:
		return fmt.Errorf("the controller's log has format %d, from a later release of Weir: run that release", raw[0])
	}
	return nil
}

func decodeDelta(raw []byte) (*meta.Delta, error) {
	if err := checkDeltaFormat(raw); err != nil {
		return nil, err
	}
	d := new(meta.Delta)
	if err := json.Unmarshal(raw[1:], d); err != nil {
		return nil, fmt.Errorf("the controller's log is damaged: %w", err)
	}
	return d, nil
}

// recentDeltas is how far a broker may lag before it is sent a whole Image.
const recentDeltas = 64

var errOvertaken = errors.New("another decision was committed first")

// fsm is the state that Raft replicates. Only the active controller reads it: after a
// restart it replays the past, which no broker may act on.
type fsm struct {
	image  watched[*meta.Image]
	folder *folder
	fail   func(error)

	mu     sync.Mutex
	recent []*meta.Delta // those that led to image, oldest first
	broken error
}

// Apply implements raft.FSM. It returns nil or an error.
func (f *fsm) Apply(entry *raft.Log) any {
	d, err := decodeDelta(entry.Data)
	if err == nil && d.Version != f.image.get().Version+1 {
		return errOvertaken // decided on a state that no longer holds; every voter skips it
	}
	return f.advance(d, err)
}

// Restore implements raft.FSM.
func (f *fsm) Restore(snapshot io.ReadCloser) error {
	defer snapshot.Close()
	raw, err := io.ReadAll(snapshot)
	if err != nil {
		return err
	}
	return f.advance(decodeDelta(raw))
}

func (f *fsm) advance(d *meta.Delta, err error) error {
	var img *meta.Image
	if err == nil {
		img, err = f.image.get().Apply(d)
	}
	if err == nil {
		err = f.folder.learn(img)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if err != nil && f.broken == nil {
		f.broken = err
		f.fail(err)
	}
	if f.broken != nil {
		return f.broken
	}
	f.recent = append(f.recent[max(0, len(f.recent)+1-recentDeltas):], d)
	if d.Full {
		f.recent = nil
	}
	f.image.set(img)
	return nil
}

// since returns the Deltas that lead from a version to the newest, if they are at hand.
func (f *fsm) since(version int64) ([]*meta.Delta, bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	behind := f.image.get().Version - version
	if version == 0 || behind < 0 || behind > int64(len(f.recent)) {
		return nil, false
	}
	return slices.Clone(f.recent[len(f.recent)-int(behind):]), true
}

// Snapshot implements raft.FSM.
func (f *fsm) Snapshot() (raft.FSMSnapshot, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return snapshot{f.image.get()}, f.broken // a snapshot would bury the entries that were not applied
}

type snapshot struct{ image *meta.Image }

func (s snapshot) Persist(sink raft.SnapshotSink) error {
	raw, err := encodeDelta(s.image.Snapshot(), s.image.Format)
	if err == nil {
		_, err = sink.Write(raw)
	}
	if err != nil {
		return errors.Join(err, sink.Cancel())
	}
	return sink.Close()
}

func (snapshot) Release() {}
