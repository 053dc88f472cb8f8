package controller

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/raft"

	"github.com/weirmq/weir/broker/internal/controller/decide"
	"github.com/weirmq/weir/broker/internal/controller/raftlog"
	"github.com/weirmq/weir/broker/internal/meta"
	"github.com/weirmq/weir/broker/internal/peer"
)

const patience = 90 * time.Second

// noLogs is a broker whose logs are all empty.
type noLogs struct{}

func (noLogs) Apply(*meta.Image)                            {}
func (noLogs) Clean() bool                                  { return true }
func (noLogs) LogEnds(ids []meta.PartitionID) []meta.LogEnd { return make([]meta.LogEnd, len(ids)) }

// group is a cluster of Nodes on real sockets and folders.
type group struct {
	t     *testing.T
	ctx   context.Context
	dirs  map[int32]string
	peers map[int32]string
	nodes map[int32]*Node
	// ports keeps each address across restarts: a Node listens on a duplicate.
	ports map[int32]*net.TCPListener
}

func newGroup(t *testing.T, voters int32) *group {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	g := &group{t: t, ctx: ctx, dirs: map[int32]string{}, peers: map[int32]string{}, nodes: map[int32]*Node{}, ports: map[int32]*net.TCPListener{}}
	for id := int32(1); id <= voters; id++ {
		listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		must(t, err)
		g.dirs[id], g.ports[id], g.peers[id] = t.TempDir(), listener, listener.Addr().String()
	}
	t.Cleanup(func() {
		cancel()
		for id := range g.nodes {
			g.stop(id)
		}
		for _, listener := range g.ports {
			_ = listener.Close()
		}
	})
	return g
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (g *group) open(id int32) (*Node, error) {
	file, err := g.ports[id].File()
	must(g.t, err)
	defer file.Close()
	listener, err := net.FileListener(file)
	must(g.t, err)
	n, err := Open(Options{
		ID: id, DataDir: g.dirs[id], PeerListener: listener, Peers: g.peers, Static: meta.Values{"broker.session.timeout.ms": "1000"},
		Logger: slog.New(slog.NewTextHandler(g.t.Output(), nil)).With("broker", id),
	})
	if err == nil {
		g.nodes[id] = n
	}
	return n, err
}

func (g *group) start(ids ...int32) {
	g.t.Helper()
	errs := make([]error, len(ids))
	var starting sync.WaitGroup
	for i, id := range ids {
		n, err := g.open(id)
		must(g.t, err)
		starting.Go(func() { errs[i] = n.Start(g.ctx, noLogs{}) })
	}
	starting.Wait()
	must(g.t, errors.Join(errs...))
}

func (g *group) stop(id int32) {
	must(g.t, g.nodes[id].Close(true))
	delete(g.nodes, id)
}

func (g *group) await(what string, holds func() bool) {
	g.t.Helper()
	for !holds() {
		if !pause(g.ctx, 5*time.Millisecond) {
			g.t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func (g *group) create(via int32, name string) {
	g.t.Helper()
	must(g.t, g.nodes[via].EnsureTopic(g.ctx, meta.NewTopic{Name: name, Partitions: 2, ReplicationFactor: -1}))
}

func (g *group) awaitVoting(id int32) {
	g.await("the voter to join Raft", func() bool {
		for _, n := range g.nodes {
			if a := n.active.Load(); a != nil && a.votersMatch() {
				return g.nodes[id].consensus.fsm.image.get().Version == a.state().Version
			}
		}
		return false
	})
}

// snapshot makes a Node drop its log, so that others can learn only from the snapshot.
func (g *group) snapshot(n *Node) {
	g.await("the log to be applied", func() bool { return n.consensus.fsm.image.get().Version >= n.Image().Version })
	config := n.consensus.ReloadableConfig()
	config.TrailingLogs = 0
	must(g.t, errors.Join(n.consensus.ReloadConfig(config), n.consensus.Snapshot().Error()))
}

func TestWipedVoterRejoinsFromASnapshot(t *testing.T) {
	t.Parallel()
	g := newGroup(t, 3)
	g.start(1, 2, 3)
	g.create(3, "before")
	first, err := g.nodes[3].NextProducerID(g.ctx)
	must(t, err)
	g.stop(3)
	g.create(1, "meanwhile")
	g.snapshot(g.nodes[1])
	g.snapshot(g.nodes[2])

	g.dirs[3] = t.TempDir()
	g.start(3)
	g.awaitVoting(3)
	g.stop(1) // from here on nothing is decided without broker 3
	g.create(3, "after")
	if topics := g.nodes[3].consensus.fsm.image.get().Topics; topics["before"] == nil || topics["meanwhile"] == nil {
		t.Fatalf("broker 3's Raft state has %v", topics)
	}
	if next, err := g.nodes[3].NextProducerID(g.ctx); err != nil || next <= first {
		t.Fatalf("producer ID %d after %d: %v", next, first, err)
	}
	must(t, filepath.WalkDir(filepath.Join(g.dirs[2], raftDir), func(path string, entry fs.DirEntry, err error) error {
		if info, _ := os.Stat(path); info != nil && info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s has mode %v", path, info.Mode())
		}
		return err
	}))
}

// Brokers 1 and 3 commit a topic. If 3 could vote after losing its disk, it would elect
// broker 2, which never heard of that topic.
func TestWipedVoterCannotElectAStaleController(t *testing.T) {
	t.Parallel()
	for name, wipe := range map[string]func(dir string) error{
		"removed": os.RemoveAll,
		"emptied": func(dir string) error { return os.Truncate(filepath.Join(dir, raftFile), 0) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			tryStaleElection(t, wipe)
		})
	}
}

func tryStaleElection(t *testing.T, wipe func(dir string) error) {
	g := newGroup(t, 3)
	g.start(1, 2, 3)
	g.await("broker 2 to know broker 3", func() bool { return len(g.nodes[2].folder.get().Members) == 3 })
	g.stop(2)
	g.create(1, "precious")
	g.stop(1)
	g.stop(3)
	must(t, wipe(filepath.Join(g.dirs[3], raftDir)))

	stale, err := g.open(2)
	must(t, err)
	amnesiac, err := g.open(3)
	must(t, err)
	if conn, err := stale.network.Dial(g.ctx, 3, peer.Raft); err == nil {
		_ = conn.Close()
		t.Fatal("broker 2 speaks Raft with a voter that has forgotten its votes")
	}
	g.start(1)
	must(t, amnesiac.Start(g.ctx, noLogs{}))
	if amnesiac.Image().Topics["precious"] == nil {
		t.Fatal("a committed topic is gone")
	}
}

func TestVoterThatStartsLateJoinsAClusterOfTwo(t *testing.T) {
	t.Parallel()
	g := newGroup(t, 3)
	g.start(1, 2)
	g.create(1, "early")
	g.stop(1)
	g.start(3)
	if topic := g.nodes[3].Image().Topics["early"]; topic == nil || !slices.Contains(topic.Partitions[0].Replicas, 3) {
		t.Fatalf("broker 3 sees %+v", topic)
	}
}

func TestSilentBrokerIsFencedAndTakenBack(t *testing.T) {
	t.Parallel()
	g := newGroup(t, 1)
	g.start(1)
	n := g.nodes[1]
	silent := decide.Register{Broker: meta.Broker{ID: 2, Run: meta.NewUUID(), Format: meta.LatestFormat}}
	epoch := n.Do(g.ctx, &decide.Command{Register: &silent}).BrokerEpoch
	g.await("fencing", func() bool { return !n.Image().Live(2) })

	beat := heartbeat{Broker: meta.Member{ID: 2, Epoch: epoch - 1}, Version: n.Image().Version}
	if response, err := rpcHeartbeat.call(g.ctx, n, 1, beat); err != nil || response.StopReason == "" {
		t.Fatalf("a stale epoch got %+v, %v", response, err)
	}
	beat.Broker.Epoch = epoch
	response, err := rpcHeartbeat.call(g.ctx, n, 1, beat)
	if err != nil || !slices.ContainsFunc(response.Deltas, func(d *meta.Delta) bool { return d.Brokers[2] != nil && !d.Brokers[2].Fenced }) {
		t.Fatalf("the broker was not taken back: %+v, %v", response, err)
	}
}

func TestFolderThatCannotBeTrustedIsRefusedAndLeftAlone(t *testing.T) {
	t.Parallel()
	replace := func(old, with string) func(*testing.T, string) {
		return func(t *testing.T, dir string) {
			raw, err := os.ReadFile(filepath.Join(dir, identityFile))
			must(t, err)
			must(t, os.WriteFile(filepath.Join(dir, identityFile), bytes.Replace(raw, []byte(old), []byte(with), 1), 0o600))
		}
	}
	for want, spoil := range map[string]func(t *testing.T, dir string){
		"format 3 is from a later release": replace(`"format": 2`, `"format": 3`),
		"belongs to broker 7":              replace(`"broker_id": 1`, `"broker_id": 7`),
		"damaged":                          replace(`{`, ``),
		"the only copy":                    func(t *testing.T, dir string) { must(t, os.RemoveAll(filepath.Join(dir, raftDir))) },
		"but no identity.json": func(t *testing.T, dir string) {
			must(t, os.Remove(filepath.Join(dir, identityFile)))
		},
		"log has format 3": func(t *testing.T, dir string) {
			store, err := raftlog.Open(filepath.Join(dir, raftDir, raftFile))
			must(t, err)
			last, err := store.LastIndex()
			must(t, errors.Join(err, store.StoreLog(&raft.Log{Index: last + 1, Term: 2, Data: []byte{3}}), store.Close()))
		},
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			g := newGroup(t, 1)
			g.start(1)
			g.stop(1)
			spoil(t, g.dirs[1])
			before, _ := os.ReadFile(filepath.Join(g.dirs[1], identityFile))
			if _, err := g.open(1); err == nil || !strings.Contains(err.Error(), want) {
				t.Fatalf("got %v", err)
			}
			if after, _ := os.ReadFile(filepath.Join(g.dirs[1], identityFile)); !bytes.Equal(before, after) {
				t.Fatal("the identity was rewritten")
			}
		})
	}
}

// Raft would go on from an older snapshot, and panic at the gap in its log or forget what it had acknowledged.
func TestDamagedSnapshotIsRefusedWithARemedy(t *testing.T) {
	t.Parallel()
	for name, spoil := range map[string]func(snapshot string) error{
		"content":     func(snapshot string) error { return os.Truncate(filepath.Join(snapshot, "state.bin"), 1) },
		"description": func(snapshot string) error { return os.Truncate(filepath.Join(snapshot, "meta.json"), 1) },
		"gone":        os.RemoveAll,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g := newGroup(t, 1)
			g.start(1)
			for _, topic := range []string{"older", "newer"} {
				g.create(1, topic)
				g.snapshot(g.nodes[1])
			}
			g.create(1, "in-the-log")
			snapshots, err := g.nodes[1].consensus.store.snapshots.List()
			must(t, err)
			g.stop(1)
			g.start(1) // a sound folder is taken
			g.stop(1)
			must(t, spoil(filepath.Join(g.dirs[1], raftDir, snapshotsDir, snapshots[0].ID)))
			if _, err := g.open(1); err == nil || !strings.Contains(err.Error(), "delete this folder") {
				t.Fatalf("got %v", err)
			}
		})
	}
}

func TestRecoveryBringsBackAClusterThatLostItsMajority(t *testing.T) {
	t.Parallel()
	g := newGroup(t, 3)
	g.start(1, 2, 3)
	g.create(1, "precious")
	before := g.nodes[1].Image()
	g.await("broker 1 to hold the topic", func() bool { return g.nodes[1].consensus.fsm.image.get().Version >= before.Version })
	for id := range g.nodes {
		g.stop(id)
	}
	g.dirs[2] = t.TempDir()
	_, err := Recover(g.dirs[1], slog.New(slog.DiscardHandler))
	must(t, err)
	g.start(1, 2)

	// An old voter would bring another history into Raft.
	old, err := g.open(3)
	must(t, err)
	if err := old.Start(g.ctx, noLogs{}); err == nil || !strings.Contains(err.Error(), "recovered without broker 3") {
		t.Fatalf("an old voter got %v", err)
	}
	g.stop(3)
	must(t, os.RemoveAll(filepath.Join(g.dirs[3], raftDir)))
	g.start(3)
	g.awaitVoting(3)
	g.await("broker 1 to lead", func() bool { return g.nodes[3].Image().Topics["precious"].Partitions[1].Leader == 1 })
	if now := g.nodes[3].Image(); now.ClusterID != before.ClusterID || now.Topics["precious"].Partitions[1].LeaderEpoch < 1000 {
		t.Fatalf("cluster %s has %+v", now.ClusterID, now.Topics["precious"].Partitions[1])
	}
}

func TestControllerFolderFromAnEarlierRunIsRefusedWithARemedy(t *testing.T) {
	t.Parallel()
	for voters, remedy := range map[int32]func(dir string) error{
		3: func(dir string) error { return os.RemoveAll(filepath.Join(dir, raftDir)) },
		1: func(dir string) error {
			_, err := Recover(dir, slog.New(slog.DiscardHandler))
			return err
		},
	} {
		g := newGroup(t, voters)
		g.start(peerIDs(g.peers)...)
		g.create(1, "early")
		g.stop(1)
		dir, copied := filepath.Join(g.dirs[1], raftDir), filepath.Join(t.TempDir(), raftDir)
		must(t, os.CopyFS(copied, os.DirFS(dir)))
		g.start(1)
		g.stop(1)
		must(t, errors.Join(os.RemoveAll(dir), os.Rename(copied, dir)))

		if _, err := g.open(1); err == nil || !strings.Contains(err.Error(), "older than the rest") {
			t.Fatalf("with %d voters: got %v", voters, err)
		}
		must(t, remedy(g.dirs[1]))
		g.start(1)
		if g.nodes[1].Image().Topics["early"] == nil {
			t.Fatalf("with %d voters: the topic is gone", voters)
		}
	}
}

func FuzzDelta(f *testing.F) {
	f.Add([]byte("\x01" + `{"version":1,"topics":{"AAAAAAAAAAAAAAAAAAAAAQ":{"name":"t","partitions":{"0":{"replicas":[1]}}}},"settings":{"cluster":{"num.partitions":"x"}}}`))
	f.Add([]byte("\x01" + `{"full":true,"brokers":{"1":null},"users":{"a":null},"added_acls":[{"type":"TOPIC","prefixed":true}]}`))
	f.Add(append([]byte{byte(meta.LatestFormat)}, `{"version":1,"format":2,"quotas":[{"entity":{},"values":{"producer_byte_rate":1}}]}`...))
	f.Fuzz(func(t *testing.T, raw []byte) {
		d, err := decodeDelta(raw)
		if err != nil {
			return
		}
		if img, err := meta.Empty(1, nil).Apply(d); err == nil {
			if _, err := img.Apply(img.Snapshot()); err != nil {
				t.Fatal(err)
			}
		}
	})
}
