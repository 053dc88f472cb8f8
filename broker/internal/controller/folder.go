package controller

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"sync"

	"github.com/weirmq/weir/broker/internal/meta"
	"github.com/weirmq/weir/broker/internal/peer"
	"github.com/weirmq/weir/internal/fsutil"
)

const (
	identityFile = "identity.json"
	raftDir      = "controller"
	raftFile     = "raft.db"
	snapshotsDir = "snapshots"
)

// identity is the content of identity.json.
type identity struct {
	// Format follows the cluster's, so that a release that does not know it leaves the folder alone.
	Format meta.Format `json:"format"`
	// Cluster is zero until the broker has joined one.
	Cluster meta.UUID `json:"cluster_id"`
	Broker  int32     `json:"broker_id"`
	Folder  meta.UUID `json:"folder_id"`
	// CleanEpoch is the last run that stopped cleanly. It need not be erased at a start,
	// because a run writes to its logs only after registering a newer epoch.
	CleanEpoch int64 `json:"clean_epoch,omitempty"`
	// Epoch is the last run that is known to have registered. Ticket is for the next: see meta.Broker.
	Epoch  int64     `json:"epoch,omitempty"`
	Ticket meta.UUID `json:"ticket,omitzero"`
	// Members are the brokers as of metadata version MembersVersion. After a restart
	// Raft needs them to find and check its peers before it can replay its own log.
	Members        map[int32]member `json:"members,omitempty"`
	MembersVersion int64            `json:"members_version,omitempty"`
}

type member struct {
	Addr   string    `json:"addr,omitempty"`
	Folder meta.UUID `json:"folder_id"`
}

// folder is the data folder's identity, and the directory of peers.
type folder struct {
	dir   string
	peers map[int32]string
	log   *slog.Logger

	writing sync.Mutex // held across a change and its write; taken before mu
	unsaved bool
	seen    int64 // the newest metadata version learnt from

	mu       sync.Mutex
	identity identity
	hint     map[int32]string // the address of the controller that a peer last pointed to
}

// openFolder reads the identity, or gives an empty folder one.
func openFolder(options Options) (*folder, error) {
	f := &folder{dir: options.DataDir, peers: options.Peers, log: options.Logger}
	path := filepath.Join(f.dir, identityFile)
	info, err := os.Stat(filepath.Join(f.dir, raftDir, raftFile))
	hasRaft := !errors.Is(err, fs.ErrNotExist) && (err != nil || info.Size() > 0) // an empty file has forgotten its votes too
	raw, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		if segments, _ := fs.Glob(os.DirFS(f.dir), "*/*.log"); len(segments) > 0 || hasRaft {
			return nil, fmt.Errorf("data folder %s holds data but no %s, so its cluster is unknown: restore that file, or empty the folder", f.dir, identityFile)
		}
		f.identity, f.unsaved = identity{Format: meta.Format1, Broker: options.ID, Folder: meta.NewUUID()}, true
		return f, f.save()
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read the data folder's identity: %w", err)
	}
	f.identity, err = decodeIdentity(raw)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if f.identity.Broker != options.ID {
		return nil, fmt.Errorf("data folder %s belongs to broker %d, not %d: start with --id %[2]d, or choose another --data-dir", f.dir, f.identity.Broker, options.ID)
	}
	f.seen = f.identity.MembersVersion
	if !hasRaft && f.identity.Cluster != (meta.UUID{}) {
		if len(meta.Without(peerIDs(options.Peers), options.ID)) == 0 {
			return nil, fmt.Errorf("data folder %s has lost %s/%s, the only copy of the cluster's metadata: restore it, or empty the folder", f.dir, raftDir, raftFile)
		}
		f.log.Warn("the controller's files are missing: rejoining as with a new disk", "folder", f.dir)
		// The new ID goes to disk before Raft can make a new, empty file under the old one.
		f.identity.Folder, f.unsaved = meta.NewUUID(), true
		return f, errors.Join(f.save(), os.RemoveAll(filepath.Join(f.dir, raftDir)))
	}
	return f, nil
}

func decodeIdentity(raw []byte) (identity, error) {
	var header struct{ Format meta.Format }
	if json.Unmarshal(raw, &header) == nil && header.Format > meta.LatestFormat {
		return identity{}, fmt.Errorf("format %d is from a later release of Weir: run that release", header.Format)
	}
	var id identity
	if err := json.Unmarshal(raw, &id); err != nil || id.Format < meta.Format1 || id.Folder == (meta.UUID{}) {
		return identity{}, errors.New("the file is damaged: restore it, or empty the folder so that the broker copies its data again")
	}
	return id, nil
}

func (f *folder) get() identity {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.identity
}

// Self implements peer.Directory.
func (f *folder) Self() peer.Identity {
	id := f.get()
	return peer.Identity{Cluster: id.Cluster, Broker: id.Broker, Folder: id.Folder}
}

// Lookup implements peer.Directory. An address in --peers wins over a registered one.
func (f *folder) Lookup(broker int32) (string, meta.UUID) {
	f.mu.Lock()
	defer f.mu.Unlock()
	m := f.identity.Members[broker]
	for _, addr := range []string{f.peers[broker], f.hint[broker], m.Addr} {
		if addr != "" {
			return addr, m.Folder
		}
	}
	return "", m.Folder
}

func (f *folder) setHint(broker int32, addr string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.hint = map[int32]string{broker: addr}
}

// learn records the cluster, format and members of an Image, whether from Raft or from the link.
func (f *folder) learn(img *meta.Image) error {
	f.writing.Lock()
	defer f.writing.Unlock()
	if img.Version <= f.seen {
		return nil
	}
	id := f.get()
	joining := id.Cluster == meta.UUID{}
	if joining {
		if err := id.Cluster.UnmarshalText([]byte(img.ClusterID)); err != nil {
			return err
		}
	} else if id.Cluster.String() != img.ClusterID {
		return f.foreign(img.ClusterID)
	}
	members := make(map[int32]member, len(img.Brokers))
	for _, b := range img.Brokers {
		members[b.ID] = member{b.PeerAddr, b.Folder}
	}
	if joining || img.Format > id.Format || !maps.Equal(members, id.Members) {
		id.Format = max(id.Format, img.Format)
		id.Members, id.MembersVersion, f.unsaved = members, img.Version, true
		f.mu.Lock()
		f.identity, f.hint = id, nil
		f.mu.Unlock()
	}
	f.seen = img.Version
	err := f.write()
	if err != nil && !joining { // a full disk must not stop reads; the next Image tries again
		f.log.Warn("cannot update the list of brokers on disk", "error", err)
		return nil
	}
	return err
}

func (f *folder) foreign(clusterID string) error {
	return fmt.Errorf("data folder %s belongs to cluster %s, but the brokers in --peers form cluster %s: use this cluster's folder, or an empty one",
		f.dir, f.get().Cluster, clusterID)
}

func (f *folder) markClean(epoch int64) error {
	return f.update(func(id *identity) { id.CleanEpoch = epoch })
}

// ticket returns what to register with; zero if the disk does not take it, since a full disk must not stop reads.
// Starts share one until the folder hears of a registration, because any of them may have lost only the response.
func (f *folder) ticket() meta.UUID {
	if f.get().Ticket == (meta.UUID{}) {
		if err := f.update(func(id *identity) { id.Ticket = meta.NewUUID() }); err != nil {
			return meta.UUID{}
		}
	}
	return f.get().Ticket
}

// markRegistered may fail to write: the ticket then stays on disk, and vouches for the folder.
func (f *folder) markRegistered(epoch int64) {
	_ = f.update(func(id *identity) { id.Epoch, id.Ticket = epoch, meta.UUID{} })
}

func (f *folder) update(change func(*identity)) error {
	f.writing.Lock()
	defer f.writing.Unlock()
	f.mu.Lock()
	change(&f.identity)
	f.unsaved = true
	f.mu.Unlock()
	return f.write()
}

func (f *folder) save() error {
	f.writing.Lock()
	defer f.writing.Unlock()
	return f.write()
}

func (f *folder) write() error {
	if !f.unsaved {
		return nil
	}
	raw, err := json.MarshalIndent(f.get(), "", "  ")
	if err == nil {
		err = fsutil.WriteFile(filepath.Join(f.dir, identityFile), append(raw, '\n'))
	}
	f.unsaved = err != nil
	if err != nil {
		return fmt.Errorf("cannot write the data folder's identity: %w", err)
	}
	return nil
}
