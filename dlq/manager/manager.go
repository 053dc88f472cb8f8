package manager

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/internal/schema"
	"github.com/weirmq/weir/internal/store"
)

// Options configure a Manager. Only Store is required.
type Options struct {
	Store store.Store
	// Delivery is nil for a store that nobody sends from. Its records cannot be replayed.
	Delivery Delivery
	// Guard is nil without a cluster. Not even a dry run of a replay is possible then.
	Guard *ReplayGuard
	// Rules is nil without a policy.
	Rules Rules
	// Schemas is nil without a schema registry.
	Schemas *schema.Registry
	// Retention is how long replayed entries are kept as history.
	Retention time.Duration
	// Forget takes what others have stored about purged records out of the store, before that erases its files.
	Forget func(context.Context, store.Letters) error
	// Actor is who acts, for the audit log, unless a context says so with WithActor.
	Actor   Actor
	Logger  *slog.Logger
	Metrics prometheus.Registerer
}

// Delivery is what a Manager needs of the sidecar that empties the outboxes.
type Delivery interface {
	// Wake says that an outbox has changed.
	Wake(outbox store.OutboxKey)
	// Obstacles looks at all outboxes once. Its result says why one is not being delivered, if that is known.
	Obstacles() func(store.OutboxKey) string
}

// Manager works on stored records, one by one or by filter. It changes entries only on
// condition of their revision, so any number of managers and outboxes can share a store.
type Manager struct {
	store     store.Store
	delivery  Delivery
	guard     *ReplayGuard
	rules     Rules
	schemas   *schema.Registry
	retention time.Duration
	log       *slog.Logger
	actor     Actor
	looks     recentLooks
	filling   filling
	ownID     string
	forget    func(context.Context, store.Letters) error
	erased    atomic.Bool  // no purge is known to wait for its erasure
	importing atomic.Int64 // the bytes that all imports under way hold
}

// New returns a Manager. Run expires its history.
func New(options Options) *Manager {
	mgr := &Manager{
		store: options.Store, delivery: options.Delivery, retention: options.Retention, ownID: rand.Text(), actor: options.Actor,
		guard: options.Guard, rules: options.Rules, schemas: options.Schemas, forget: options.Forget, log: cmp.Or(options.Logger, slog.New(slog.DiscardHandler)),
	}
	if options.Metrics != nil {
		options.Metrics.MustRegister(storeCollector{mgr})
	}
	return mgr
}

// Info describes the store.
func (mgr *Manager) Info(ctx context.Context) (dlq.StoreInfo, error) {
	id, err := mgr.storeID(ctx)
	if err != nil {
		return dlq.StoreInfo{}, err
	}
	usage, err := mgr.store.Usage(ctx)
	if err != nil {
		return dlq.StoreInfo{}, err
	}
	backlogs, err := mgr.store.Outboxes(ctx)
	backlogs = slices.DeleteFunc(backlogs, func(b store.Backlog) bool { return b.Behind && b.Records+b.ParkedRecords == 0 }) // another sidecar's to drain
	info := dlq.StoreInfo{ID: id, UsedBytes: usage.Used, LimitBytes: usage.Limit, Outboxes: make([]dlq.OutboxInfo, len(backlogs))}
	info.FullInSeconds = mgr.filling.fullIn()
	obstacle := func(store.OutboxKey) string { return "" }
	if mgr.delivery != nil {
		obstacle = mgr.delivery.Obstacles()
	}
	for i, b := range backlogs {
		info.Outboxes[i] = dlq.OutboxInfo{
			Topic: b.Partition.Topic, Partition: b.Partition.Index, Principal: b.Principal,
			Records: b.Records + b.ParkedRecords, Bytes: b.Bytes + b.ParkedBytes, Obstacle: obstacle(b.Key()),
			ParkedRecords: b.ParkedRecords,
		}
		if b.Behind && info.Outboxes[i].Obstacle == "" {
			info.Outboxes[i].Obstacle = "an older spool of another sidecar goes first"
		}
	}
	return info, err
}

// storeID tells sidecars that share a store from those that do not. An embedded store
// keeps none, since a copy of its folder is another store.
func (mgr *Manager) storeID(ctx context.Context) (string, error) {
	if mgr.store.Moves() == nil {
		return mgr.ownID, nil
	}
	const key = "store-id"
	note, err := store.NewNote(key, mgr.ownID)
	if err != nil {
		return "", err
	}
	// Of the sidecars that find none at the same moment, only one gets the lease.
	tx := store.Tx{Notes: []store.Note{note}, Leases: []store.Lease{{Expires: time.Now().Add(time.Minute)}}}
	for {
		notes, err := mgr.store.Notes(ctx, key, "", 1)
		if err != nil {
			return "", err
		}
		if len(notes) > 0 {
			return store.DecodeNote[string](notes[0])
		}
		if err := mgr.store.Commit(ctx, &tx); err != nil && !errors.Is(err, store.ErrLeaseHeld) {
			return "", err
		}
	}
}

// changeOutboxes commits tx, and wakes the outboxes that it changes even if the outcome is unknown.
// A commit that has begun outlives ctx for a while, so that a stopped replay or purge knows what it has done.
func (mgr *Manager) changeOutboxes(ctx context.Context, tx *store.Tx, changed map[store.OutboxKey]bool) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	committing, cancel := outlive(ctx, stopPatience)
	defer cancel()
	err := mgr.store.Commit(committing, tx)
	if mgr.delivery != nil {
		for p := range changed {
			mgr.delivery.Wake(p)
		}
	}
	return err
}
