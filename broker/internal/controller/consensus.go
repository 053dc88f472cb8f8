package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"

	"github.com/weirmq/weir/broker/internal/meta"
	"github.com/weirmq/weir/internal/fsutil"
	"github.com/weirmq/weir/internal/logx"
)

// Raft's timeouts are long while a controller answers, so that a busy machine starts no
// election, and short from the moment none does.
const (
	calmTimeout    = 1500 * time.Millisecond
	hurriedTimeout = 500 * time.Millisecond
	// turnGap keeps voters that hurry together from splitting the vote.
	turnGap = 60 * time.Millisecond
)

// consensus is this broker's Raft server. On a broker that is no voter it lies idle.
type consensus struct {
	*raft.Raft
	self   int32
	fsm    *fsm
	store  *raftboltdb.BoltStore
	opened time.Time
}

// A server's ID and address are both its broker ID: the peer network knows where it is.
func serverID(broker int32) raft.ServerID { return raft.ServerID(strconv.Itoa(int(broker))) }

func server(broker int32) raft.Server {
	return raft.Server{ID: serverID(broker), Address: raft.ServerAddress(serverID(broker))}
}

func brokerID[S ~string](id S) int32 {
	n, err := strconv.ParseInt(string(id), 10, 32)
	if err != nil {
		return meta.NoBroker
	}
	return int32(n)
}

func peerIDs(peers map[int32]string) []int32 { return slices.Sorted(maps.Keys(peers)) }

func openConsensus(n *Node) (_ *consensus, err error) {
	dir := filepath.Join(n.options.DataDir, raftDir)
	defer func() {
		if err != nil {
			err = fmt.Errorf("cannot open the controller's files in %s: %w", dir, err)
		}
	}()
	logger := hclog.New(&hclog.LoggerOptions{Level: hclog.Warn, DisableTime: true, Output: raftLog{logx.Limited(n.log)}})
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	snapshots, err := raft.NewFileSnapshotStoreWithLogger(dir, 2, logger)
	if err != nil {
		return nil, err
	}
	c := &consensus{self: n.options.ID, fsm: &fsm{folder: n.folder, fail: n.fail}, opened: time.Now()}
	c.fsm.image.set(meta.Empty(n.options.ID, n.options.Static))
	if c.store, err = raftboltdb.NewBoltStore(filepath.Join(dir, raftFile)); err != nil {
		return nil, err
	}
	config := raft.DefaultConfig()
	config.LocalID, config.Logger, config.NoLegacyTelemetry, config.ShutdownOnRemove = serverID(c.self), logger, true, false
	config.HeartbeatTimeout, config.ElectionTimeout, config.LeaderLeaseTimeout = calmTimeout, calmTimeout, hurriedTimeout
	config.CommitTimeout = 500 * time.Millisecond // brokers learn of commits through their links
	config.SnapshotInterval, config.SnapshotThreshold, config.TrailingLogs = 10*time.Second, 512, 256

	if err = errors.Join(c.checkFormats(), makePrivate(dir), fsutil.SyncDir(dir)); err == nil {
		transport := newTransport(n.ctx, n.network, c.self, logger)
		if c.Raft, err = raft.NewRaft(config, c.fsm, c.store, c.store, privateSnapshots{snapshots, dir}, transport); err == nil {
			transport.raft.Store(c.Raft)
			return c, nil
		}
		err = errors.Join(cmp.Or(c.fsm.broken, err), transport.Close())
	}
	return nil, errors.Join(err, c.store.Close())
}

// checkFormats refuses a later release's log before Raft can write to it.
func (c *consensus) checkFormats() error {
	first, err1 := c.store.FirstIndex()
	last, err2 := c.store.LastIndex()
	if err := errors.Join(err1, err2); err != nil || last == 0 {
		return err
	}
	for index := first; index <= last; index++ {
		var entry raft.Log
		err := c.store.GetLog(index, &entry)
		if err == nil && entry.Type == raft.LogCommand {
			err = checkDeltaFormat(entry.Data)
		}
		if err != nil && !errors.Is(err, raft.ErrLogNotFound) { // an installed snapshot leaves a gap
			return fmt.Errorf("entry %d: %w", index, err)
		}
	}
	return nil
}

func (c *consensus) stop() { _ = c.Shutdown().Error() }

func (c *consensus) close() error {
	c.stop()
	return c.store.Close()
}

// found starts a new cluster. Every founder writes the same first entry.
func (c *consensus) found(voters []int32) error {
	var configuration raft.Configuration
	for _, id := range voters {
		configuration.Servers = append(configuration.Servers, server(id))
	}
	if err := c.BootstrapCluster(configuration).Error(); !errors.Is(err, raft.ErrCantBootstrap) {
		return err
	}
	return nil // another founder was quicker
}

// members returns the servers in Raft's newest configuration. Learners do not vote yet.
func (c *consensus) members() (voters, learners []int32) {
	for _, s := range c.GetConfiguration().Configuration().Servers {
		if s.Suffrage == raft.Voter {
			voters = append(voters, brokerID(s.ID))
		} else {
			learners = append(learners, brokerID(s.ID))
		}
	}
	slices.Sort(voters)
	return voters, learners
}

func (c *consensus) leader() int32 {
	_, id := c.LeaderWithID()
	return brokerID(id)
}

// hurry starts an election as soon as this voter's turn comes, rather than whenever
// Raft's random timer fires. Raft looks at the clock each time its timeout is lowered.
func (c *consensus) hurry() {
	voters, _ := c.members()
	rank := slices.Index(voters, c.self)
	if rank < 0 || c.State() != raft.Follower {
		return
	}
	due := c.opened
	if contact := c.LastContact(); !contact.IsZero() {
		due = contact.Add(hurriedTimeout)
	}
	if time.Since(due) >= time.Duration(rank)*turnGap {
		c.setTimeout(calmTimeout)
		c.setTimeout(hurriedTimeout)
	}
}

func (c *consensus) setTimeout(timeout time.Duration) {
	config := c.ReloadableConfig()
	config.HeartbeatTimeout, config.ElectionTimeout = timeout, timeout
	if err := c.ReloadConfig(config); err != nil {
		panic("controller: Raft refuses a constant timeout: " + err.Error())
	}
}

// raftLog passes Raft's lines on. Most tell of a peer that is down, which the controller
// reports better, so only trouble with Raft's own files is a warning.
type raftLog struct{ log *slog.Logger }

func (l raftLog) Write(p []byte) (int, error) {
	line, level := strings.TrimSpace(string(p)), slog.LevelDebug
	for _, trouble := range []string{"failed to commit logs", "failed to append to logs", "failed to take snapshot", "failed to restore", "failed to persist"} {
		if strings.Contains(line, trouble) {
			level = slog.LevelWarn
		}
	}
	l.log.Log(context.Background(), level, "raft", "detail", line)
	return len(p), nil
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
