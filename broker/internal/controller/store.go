package controller

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/weirmq/weir/broker/internal/controller/raftlog"
	"github.com/weirmq/weir/broker/internal/meta"
	"github.com/weirmq/weir/internal/fsutil"
)

// reservedBytes are claimed for Raft's log in advance, so that a disk that records have
// filled still takes the decision to delete a topic.
const reservedBytes = 1 << 20

// store is Raft's log, votes and snapshots.
type store struct {
	*raftlog.Store
	dir       string
	snapshots raft.SnapshotStore
}

func openStore(dataDir string, logger hclog.Logger) (_ *store, err error) {
	dir := filepath.Join(dataDir, raftDir)
	defer func() {
		if err != nil {
			err = fmt.Errorf("cannot open the controller's files in %s: %w", dir, err)
		}
	}()
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	snapshots, err := raft.NewFileSnapshotStoreWithLogger(dir, 2, logger)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(checkLogFormat(filepath.Join(dir, raftFile)), checkSnapshotFormats(snapshots)); err != nil {
		return nil, err
	}
	s := &store{dir: dir, snapshots: privateSnapshots{snapshots, dir}}
	s.Store, err = raftlog.Open(filepath.Join(dir, raftFile))
	if err != nil {
		return nil, err
	}
	if err := errors.Join(s.checkWhole(), makePrivate(dir), fsutil.SyncDir(dir), fsutil.SyncDir(dataDir)); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	s.reserve()
	return s, nil
}

// reserve may fail, since the log works without it.
func (s *store) reserve() {
	file, err := os.OpenFile(filepath.Join(s.dir, raftFile), os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return
	}
	defer file.Close()
	if info, err := file.Stat(); err == nil && info.Size() < reservedBytes {
		_, _ = file.Write(make([]byte, reservedBytes-info.Size()))
	}
}

// checkWhole refuses a store whose newest snapshot is damaged or gone. Raft would go on from an older one, and then
// panic at the gap in its log, or vote without entries that it has acknowledged.
func (s *store) checkWhole() error {
	const remedy = "if other voters are running, delete this folder so that the broker rejoins as with a new disk; otherwise restore the file"
	names, err1 := os.ReadDir(filepath.Join(s.dir, snapshotsDir))
	last, err2 := s.LastIndex()
	if err := errors.Join(err1, err2); err != nil {
		return err
	}
	newest, covered := "", uint64(0)
	for _, entry := range names { // Raft's own list leaves out those that it cannot read
		var term, index, made uint64
		if _, err := fmt.Sscanf(entry.Name(), "%d-%d-%d\n", &term, &index, &made); err == nil && index >= covered {
			newest, covered = entry.Name(), index
		}
	}
	if newest != "" {
		_, content, err := s.snapshots.Open(newest)
		if err != nil {
			return fmt.Errorf("snapshot %s cannot be read: %w; %s", newest, err, remedy)
		}
		_ = content.Close()
	}
	for index := covered + 1; index <= last; index++ {
		if err := s.GetLog(index, new(raft.Log)); err != nil {
			return fmt.Errorf("entry %d is in no snapshot, and cannot be read: %w; %s", index, err, remedy)
		}
	}
	return nil
}

// epochKey is where Raft's file keeps the epoch of the last run that registered. It is written before the identity's.
const epochKey = "BrokerEpoch"

func (s *store) markRegistered(epoch int64) error {
	return s.SetUint64([]byte(epochKey), uint64(epoch))
}

// checkCurrent refuses a store that was copied before the run of the given epoch. A voter would have forgotten its
// votes, and a lone broker would delete the topics made since. A store that no run has marked shows nothing.
func (s *store) checkCurrent(epoch int64) error {
	marked, err := s.GetUint64([]byte(epochKey))
	if err != nil || int64(marked) >= epoch {
		return nil
	}
	return fmt.Errorf("%s is older than the rest of the data folder: if there are other voters, delete it so that the broker rejoins as with a new disk; "+
		"otherwise restore the whole data folder from one copy, or see 'weir cluster recover --help'", s.dir)
}

// checkSnapshotFormats refuses a later release's snapshot, which Raft would pass over for an older one.
func checkSnapshotFormats(snapshots raft.SnapshotStore) error {
	found, err := snapshots.List()
	if err != nil {
		return err
	}
	for _, snapshot := range found {
		_, content, err := snapshots.Open(snapshot.ID)
		if err != nil {
			continue
		}
		var format [1]byte
		_, _ = content.Read(format[:])
		_ = content.Close()
		if meta.Format(format[0]) > meta.LatestFormat {
			return fmt.Errorf("snapshot %s: %w", snapshot.ID, checkDeltaFormat(format[:]))
		}
	}
	return nil
}

// checkLogFormat refuses a later release's log. It only reads, since an ordinary open writes to the file.
func checkLogFormat(path string) error {
	if info, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) || err == nil && info.Size() == 0 {
		return nil
	}
	return raftlog.Scan(path, func(entry *raft.Log) error {
		if entry.Type != raft.LogCommand {
			return nil
		}
		return checkDeltaFormat(entry.Data)
	})
}

// termStore turns the one failed write that Raft would panic at into an orderly stop.
// halt must cut Raft off from its peers.
type termStore struct {
	raft.StableStore
	halt func(error)
}

func (s termStore) SetUint64(key []byte, value uint64) error {
	err := s.StableStore.SetUint64(key, value)
	if err != nil && string(key) == "CurrentTerm" {
		s.halt(err)
		return nil
	}
	return err
}

// privateSnapshots takes away the permissions that Raft's store grants to other users.
type privateSnapshots struct {
	raft.SnapshotStore
	dir string
}

func (s privateSnapshots) Create(version raft.SnapshotVersion, index, term uint64, configuration raft.Configuration,
	configurationIndex uint64, transport raft.Transport) (raft.SnapshotSink, error) {
	sink, err := s.SnapshotStore.Create(version, index, term, configuration, configurationIndex, transport)
	if err != nil {
		return nil, err
	}
	if err := makePrivate(s.dir); err != nil {
		return nil, errors.Join(err, sink.Cancel())
	}
	return sink, nil
}

func makePrivate(dir string) error {
	return filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			err = os.Chmod(path, 0o700)
		} else if err == nil {
			err = os.Chmod(path, 0o600)
		}
		if errors.Is(err, fs.ErrNotExist) { // an old snapshot was reaped meanwhile
			return nil
		}
		return err
	})
}
