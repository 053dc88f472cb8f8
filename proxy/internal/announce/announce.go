// Package announce tells others about custody: a rule's webhook hears of new dead letters and of spools, and its
// dead-letter topic gets copies.
//
// Whoever takes records into custody asks Prepare for the notices and copies of its transaction, and commits them
// with it. Run sends them from the store later. So none is lost, none tells of a commit that failed, and no producer
// waits for a webhook. An operator's tools do not ask: what they change is no news.
package announce

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weirmq/weir/internal/logx"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/policy"
)

// Options configure an Announcer. Logger and Metrics are optional.
type Options struct {
	Store    store.Store
	Policies *policy.Holder
	// KeyFile signs the calls of rules that name no secret_file. It is made when first needed.
	KeyFile string
	Logger  *slog.Logger
	Metrics prometheus.Registerer

	tick time.Duration // the least time between two calls of one webhook
}

// Announcer makes notices and copies, and sends those that are in the store. It is safe for concurrent use.
type Announcer struct {
	store   store.Store
	options Options
	log     *slog.Logger
	calls   *prometheus.CounterVec

	keyMu sync.Mutex // held while the key file is made

	mu     sync.Mutex
	spools map[spoolKey]*spool
	copied map[store.OutboxKey]bool // outboxes that have new copies
	kick   chan struct{}
}

// New returns an Announcer. Nothing is sent until Run.
func New(options Options) *Announcer {
	options.tick = cmp.Or(options.tick, time.Second)
	a := &Announcer{
		store: options.Store, options: options, log: logx.Limited(cmp.Or(options.Logger, slog.New(slog.DiscardHandler))),
		spools: map[spoolKey]*spool{}, copied: map[store.OutboxKey]bool{}, kick: make(chan struct{}, 1),
		calls: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "weir_webhook_calls_total", Help: "Calls of rules' webhooks, by result: ok or failed.",
		}, []string{"team", "result"}),
	}
	if options.Metrics != nil {
		options.Metrics.MustRegister(a.calls)
	}
	return a
}

// wakeLater has Run wake an outbox that may have new copies.
func (a *Announcer) wakeLater(outbox store.OutboxKey) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.copied[outbox] = true
	select {
	case a.kick <- struct{}{}:
	default:
	}
}

// Run calls the webhooks until ctx ends, and calls wake for each outbox that has new copies.
func (a *Announcer) Run(ctx context.Context, wake func(store.OutboxKey)) {
	hooks := newHooks(a)
	defer hooks.running.Wait()
	hooks.running.Go(func() { a.wakeOutboxes(ctx, wake) })
	ticker := time.NewTicker(a.options.tick)
	defer ticker.Stop()
	for expiryDue := (time.Time{}); ; {
		var err error
		if hooks.follow(ctx, a.options.Policies.Load()) {
			err = a.endSpools(ctx)
		}
		expiring := time.Now().After(expiryDue)
		if err == nil && (expiring || a.options.Policies.Load().FirstRule(makesCopies) != nil) {
			err = a.copyPostponed(ctx)
		}
		if err == nil && expiring {
			expiryDue = time.Now().Add(time.Hour)
			err = a.expireNotices(ctx)
		}
		if err != nil && ctx.Err() == nil {
			a.log.Debug("cannot read notices from the store", "error", err) // the store reports its own faults
		}
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
	}
}

func makesCopies(r *policy.Rule) bool { return r.DeadLetterTopic != "" }

// wakeOutboxes is apart from CommitWith, whose caller may be the very owner that is woken.
func (a *Announcer) wakeOutboxes(ctx context.Context, wake func(store.OutboxKey)) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-a.kick:
		}
		a.mu.Lock()
		copied := a.copied
		a.copied = map[store.OutboxKey]bool{}
		a.mu.Unlock()
		for p := range copied {
			wake(p)
		}
	}
}
