package retry

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weirmq/weir/internal/logx"
	"github.com/weirmq/weir/internal/store"
)

const (
	// pollEvery bounds how late a timer is noticed, whichever sidecar has set it.
	pollEvery = 200 * time.Millisecond
	// idlePollEvery applies while no rule retries and no timer is known. It finds those of a sidecar with another policy.
	idlePollEvery = 10 * time.Second
	// stepEntries is the most timers that are in memory, and that fire in one commit.
	stepEntries = 1024
)

// Options are the parts of Timers.
type Options struct {
	Store store.Letters
	// InUse reports whether the policy in force has a rule that sets timers.
	InUse func() bool
	// Wake says that an outbox has changed.
	Wake func(store.OutboxKey)
	// GiveUp takes the copies of share groups' records that are due, and leaves none of them due.
	GiveUp  func(context.Context, []store.Meta) error
	Logger  *slog.Logger
	Metrics prometheus.Registerer
}

// Timers moves delayed entries to the outbox when they are due. Each move is conditional on the entry's revision, so of the
// sidecars that share a store exactly one makes it.
type Timers struct {
	options  Options
	log      *slog.Logger
	fired    *prometheus.CounterVec
	lateness prometheus.Histogram
}

// NewTimers returns Timers, which do nothing until Run.
func NewTimers(options Options) *Timers {
	t := &Timers{
		options: options,
		log:     logx.Limited(options.Logger),
		fired: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "weir_consumer_retries_total", Help: "Delayed records that this sidecar moved to the outbox of their retry topic.",
		}, []string{"team"}),
		lateness: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: "weir_consumer_retry_lateness_seconds", Help: "How long after its due time a delayed record entered the outbox.",
			Buckets: []float64{0.1, 0.25, 1, 10, 60},
		}),
	}
	options.Metrics.MustRegister(t.fired, t.lateness)
	return t
}

// Run fires timers until ctx ends.
func (t *Timers) Run(ctx context.Context) {
	ticker := time.NewTicker(pollEvery)
	defer ticker.Stop()
	var waiting bool
	var polled time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		expected := waiting || t.options.InUse()
		if !expected && time.Since(polled) < idlePollEvery {
			continue
		}
		polled = time.Now()
		left, err := t.fireDue(ctx)
		waiting = left || waiting && err != nil
		if err != nil && (expected || left) && ctx.Err() == nil {
			t.log.Warn("cannot start the retries that are due; they stay in the store", "error", err)
		}
	}
}

// fireDue fires every timer that is due, and reports whether any is left.
func (t *Timers) fireDue(ctx context.Context) (left bool, err error) {
	for limit := 1; ; limit = min(limit*32, stepEntries) { // mostly not even the first is due
		first, err := t.options.Store.Due(ctx, limit)
		if err != nil || len(first) == 0 {
			return left && err != nil, err
		}
		left = true
		now, due := time.Now(), 0
		for due < len(first) && !first[due].Due.After(now) {
			due++
		}
		if due == 0 {
			return true, nil
		}
		err = t.fire(ctx, first[:due], now)
		if err != nil && !errors.Is(err, store.ErrConflict) { // a conflict is another sidecar's firing, or a purge
			return true, err
		}
	}
}

func (t *Timers) fire(ctx context.Context, due []store.Meta, now time.Time) (err error) {
	var retries, copies []store.Meta
	for _, m := range due {
		if m.IsShareCopy() {
			copies = append(copies, m)
		} else {
			retries = append(retries, m)
		}
	}
	if len(retries) > 0 {
		err = t.startRetries(ctx, retries, now)
	}
	if len(copies) > 0 && err == nil {
		err = t.options.GiveUp(ctx, copies)
	}
	return err
}

func (t *Timers) startRetries(ctx context.Context, due []store.Meta, now time.Time) error {
	tx := store.Tx{Update: make([]store.Meta, len(due))}
	outboxes := map[store.OutboxKey]bool{}
	for i, m := range due {
		m.State, m.Due, m.Changed = store.Outbox, time.Time{}, now
		tx.Update[i] = m
		outboxes[m.OutboxKey()] = true
	}
	err := t.options.Store.Commit(ctx, &tx)
	if errors.Is(err, store.ErrConflict) {
		return err
	}
	for outbox := range outboxes { // also if the outcome is unknown
		t.options.Wake(outbox)
	}
	if err != nil {
		return err
	}
	for i := range due {
		t.fired.WithLabelValues(due[i].Team).Add(float64(due[i].Records))
		t.lateness.Observe(time.Since(due[i].Due).Seconds())
	}
	return nil
}
