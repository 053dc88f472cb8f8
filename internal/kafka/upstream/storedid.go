package upstream

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"
)

const (
	storedIDFormat = 1
	storedIDPoll   = 100 * time.Millisecond // until the cluster has been seen
)

// savedID is the value in Options.StoredID.
type savedID struct {
	Format    int    `json:"format"`
	ClusterID string `json:"cluster_id"`
}

// storedID is what is known of the cluster ID that is kept with the store's records.
type storedID struct {
	unread    atomic.Bool // the store was away at the start, and has been since
	ownMemory bool        // the data folder remembered a cluster at the start

	mu    sync.Mutex // held while reading or writing it
	value string     // as first read, or as written by this sidecar
}

func (s *storedID) last() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.value
}

// loadStoredID returns "" if there is none, or it is damaged.
func loadStoredID(ctx context.Context, from Shared, log *slog.Logger) (string, error) {
	if from == nil {
		return "", nil
	}
	data, err := from.Load(ctx)
	if err != nil || data == nil {
		return "", err
	}
	var saved savedID
	err = json.Unmarshal(data, &saved)
	switch {
	case saved.Format > storedIDFormat:
		return "", fmt.Errorf("the store's cluster ID: %w", errFutureFormat)
	case err != nil || saved.Format != storedIDFormat:
		log.Warn("the store's cluster ID is damaged, and will be written again")
		return "", nil
	}
	return saved.ClusterID, nil
}

// ConfirmID returns nil if the store's records are for the sidecar's cluster. Nothing may be sent from an outbox otherwise.
func (c *Cluster) ConfirmID(ctx context.Context) error {
	if !c.isRoot() {
		return c.root.ConfirmID(ctx)
	}
	stored := &c.identity.stored
	if stored.unread.Load() {
		return c.takeStoredID(ctx)
	}
	if c.opts.Shared == nil { // nobody else writes it
		return nil
	}
	id, err := loadStoredID(ctx, c.opts.StoredID, c.noisy)
	if err != nil {
		return fmt.Errorf("reading the store's cluster ID: %w", err)
	}
	if id != "" && id != c.ID() && id != stored.last() {
		return fmt.Errorf("another sidecar has moved the namespace to cluster %q, so its records no longer go to %s: "+
			"restart this sidecar with that one's upstream settings", id, nameCluster(c.ID()))
	}
	return nil
}

// takeStoredID is for a sidecar that started without its store. It has had to choose a cluster by itself, and gives way here.
func (c *Cluster) takeStoredID(ctx context.Context) error {
	stored := &c.identity.stored
	stored.mu.Lock()
	defer stored.mu.Unlock()
	if !stored.unread.Load() {
		return nil
	}
	found, err := readStore(ctx, c.opts, !stored.ownMemory)
	if err != nil {
		return fmt.Errorf("reading the store's cluster ID: %w", err)
	}
	if id, own := found.clusterID(), c.ID(); c.opts.ClusterID == "" && id != "" && id != own {
		if own != "" {
			c.log.Error("the store belongs to another cluster than the one that this sidecar has used while the store was away; "+
				"it uses only the store's from now on: correct upstream.brokers or store.namespace", "used", own, "cluster_id", id)
		}
		c.moveTo(id)
	}
	stored.value = found.id
	stored.unread.Store(false)
	return nil
}

// keepIDStored ends once the store has the cluster's ID. It is written once in a run, so that during
// a move to another cluster the sidecars that are yet to be replaced do not take it back.
func (c *Cluster) keepIDStored() {
	for {
		done, err := c.storeID()
		pause := storedIDPoll
		if err != nil {
			c.log.Debug("cannot keep the cluster's ID in the store", "error", err)
			pause = saveRetryPause
		}
		if done || !sleep(c.ctx, pause, nil) {
			return
		}
	}
}

func (c *Cluster) storeID() (done bool, err error) {
	ctx, cancel := context.WithTimeout(c.ctx, sharedTimeout)
	defer cancel()
	if err := c.takeStoredID(ctx); err != nil {
		return false, err
	}
	id := c.ID()
	if id == "" || len(c.Brokers()) == 0 { // a mistyped Options.ClusterID must replace nothing
		return false, nil
	}
	stored := &c.identity.stored
	stored.mu.Lock()
	defer stored.mu.Unlock()
	if stored.value == id {
		return true, nil
	}
	data, err := json.Marshal(savedID{Format: storedIDFormat, ClusterID: id})
	if err == nil {
		err = c.opts.StoredID.Save(ctx, data)
	}
	if err == nil {
		stored.value = id
	}
	return err == nil, err
}

// CheckStoredIDFormat refuses an ID that a newer release has stored. New reports any other fault.
func CheckStoredIDFormat(ctx context.Context, from Shared) error {
	_, err := loadStoredID(ctx, from, slog.New(slog.DiscardHandler))
	if errors.Is(err, errFutureFormat) {
		return err
	}
	return nil
}
