package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/weirmq/weir/broker/internal/meta"
	"github.com/weirmq/weir/internal/logx"
)

// Raft's timeouts are long while a controller responds, so that a busy machine starts no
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
	store  *store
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

func raftConfig(self int32, log *slog.Logger) *raft.Config {
	config := raft.DefaultConfig()
	config.LocalID, config.NoLegacyTelemetry, config.ShutdownOnRemove = serverID(self), true, false
	config.Logger = hclog.New(&hclog.LoggerOptions{Level: hclog.Warn, DisableTime: true, Output: raftLog{logx.Limited(log)}})
	config.HeartbeatTimeout, config.ElectionTimeout, config.LeaderLeaseTimeout = calmTimeout, calmTimeout, hurriedTimeout
	config.CommitTimeout = time.Second // brokers learn of commits through their links
	config.SnapshotInterval, config.SnapshotThreshold, config.TrailingLogs = 10*time.Second, 512, 256
	return config
}

func openConsensus(n *Node) (_ *consensus, err error) {
	c := &consensus{self: n.options.ID, fsm: &fsm{folder: n.folder, fail: n.fail}, opened: time.Now()}
	c.fsm.image.set(meta.Empty(c.self, n.options.Static))
	config := raftConfig(c.self, n.log)
	c.store, err = openStore(n.options.DataDir, config.Logger)
	if err != nil {
		return nil, err
	}
	if err := c.store.checkCurrent(n.folder.get().Epoch); err != nil {
		return nil, errors.Join(err, c.store.Close())
	}
	terms := termStore{c.store, func(err error) {
		n.fail(fmt.Errorf("cannot write to %s: %w; check the disk and its free space", c.store.dir, err))
		n.network.Close()
	}}
	transport := newTransport(n.ctx, n.network, c.self, config.Logger)
	c.Raft, err = raft.NewRaft(config, c.fsm, c.store, terms, c.store.snapshots, transport)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("cannot load %s: %w", c.store.dir, cmp.Or(c.fsm.broken, err)), transport.Close(), c.store.Close())
	}
	transport.raft.Store(c.Raft)
	return c, nil
}

func (c *consensus) stop() { _ = c.Shutdown().Error() }

func (c *consensus) close() error {
	c.stop()
	return c.store.Close()
}

// bootstrap starts a new cluster. Every founder writes the same first entry.
func (c *consensus) bootstrap(voters []int32) error {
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
