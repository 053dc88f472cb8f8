// Package reload keeps the policy in force in step with its files. A reload is all or nothing: a broken file leaves the old
// policy in force, and shows in a log line, a metric and Status. So it does across a restart, from a copy in the data folder.
package reload

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/weirmq/weir/policy"
)

// Options say what to load.
type Options struct {
	Path string // a folder or a file
	Team string // as policy.Options
	// DataDir keeps the last good policy, for a start at which the files do not load. "": none is kept.
	DataDir string
	// Fallback is in force if Path is "". Nil means no rules.
	Fallback *policy.Set
	// Accept, if set, may refuse a policy that is valid in itself, at the start and on every reload.
	Accept func(*policy.Set) error
	// Interval is the time between looks at the files. Default 500 ms.
	Interval time.Duration
	Logger   *slog.Logger
	Metrics  prometheus.Registerer // nil: none
}

// Status says how loading has gone.
type Status struct {
	Path string `json:"path"`
	Team string `json:"team,omitempty"` // Options.Team
	// Hash is that of the policy in force, and compares among sidecars with the same Team. BaselineHash compares among all.
	Hash         string `json:"hash"`
	BaselineHash string `json:"baseline_hash,omitempty"`
	// ChangedAt is when the files that first gave this Hash were last written.
	ChangedAt time.Time `json:"changed_at,omitzero"`
	// Generation counts the policies that have been put in force, the first included.
	Generation int64     `json:"generation"`
	LoadedAt   time.Time `json:"loaded_at"`
	Warnings   []string  `json:"warnings"`
	// Errors say why the latest attempt failed. They are empty if the files are what is in force.
	Errors   []string  `json:"errors"`
	FailedAt time.Time `json:"failed_at,omitzero"`
	// Restored is set while the policy in force is the last good one of an earlier run. LoadedAt is then of that run.
	Restored bool `json:"restored,omitempty"`
}

// Reloader owns the policy in force. It is safe for concurrent use.
type Reloader struct {
	opts    Options
	holder  *policy.Holder
	reloads *prometheus.CounterVec
	healthy prometheus.Gauge
	rules   prometheus.Gauge
	skipped prometheus.Gauge
	info    *prometheus.GaugeVec

	mu     sync.Mutex // held for a whole reload
	status Status
	files  *policy.Copy // of the latest policy that loaded; nil if none has
	read   snapshot     // the files as the latest attempt found them
}

// New loads the policy for the first time, and writes nothing. An error is one of configuration.
func New(opts Options) (*Reloader, error) {
	if opts.Interval == 0 {
		opts.Interval = 500 * time.Millisecond
	}
	r := &Reloader{opts: opts, holder: policy.NewHolder(nil), status: Status{Path: opts.Path}}
	metrics := promauto.With(opts.Metrics)
	r.reloads = metrics.NewCounterVec(prometheus.CounterOpts{Name: "weir_policy_reloads_total", Help: "Reloads of the policy."}, []string{"result"})
	r.reloads.WithLabelValues("ok")
	r.reloads.WithLabelValues("failed")
	r.healthy = metrics.NewGauge(prometheus.GaugeOpts{Name: "weir_policy_last_reload_successful", Help: "0 while broken files leave an older policy in force."})
	r.rules = metrics.NewGauge(prometheus.GaugeOpts{Name: "weir_policy_rules", Help: "Rules in force."})
	r.skipped = metrics.NewGauge(prometheus.GaugeOpts{Name: "weir_policy_skipped_files", Help: "Broken files of other teams that are passed over."})
	r.info = metrics.NewGaugeVec(prometheus.GaugeOpts{Name: "weir_policy_info", Help: "Always 1. The labels name the policy in force."},
		[]string{"hash", "baseline_hash", "team"})

	set, broken := r.load()
	if broken == nil {
		r.install(set, "policy loaded")
		return r, nil
	}
	set, keptAt, err := r.restore()
	if errors.Is(err, errNoLastGood) {
		return nil, broken
	}
	if err != nil {
		return nil, fmt.Errorf("%w\nThe last good policy, in %s, cannot be used either: %w", broken, r.lastGoodPath(), err)
	}
	r.install(set, "policy restored")
	r.status.Restored, r.status.LoadedAt, r.status.ChangedAt = true, keptAt, keptAt
	r.fail(broken, "the policy files do not load; starting on the last good policy")
	return r, nil
}

// Policies holds the policy in force.
func (r *Reloader) Policies() *policy.Holder { return r.holder }

// Status returns the outcome of the latest attempt.
func (r *Reloader) Status() Status {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.status
}

// Run reloads on each signal, and when the files have changed and then stood still for one Interval, until ctx ends.
// It polls, since change events miss a ConfigMap's swapped link and do not cross every kind of mount.
func (r *Reloader) Run(ctx context.Context, signals <-chan os.Signal) {
	ticker := time.NewTicker(r.opts.Interval)
	defer ticker.Stop()
	if r.opts.Path == "" {
		ticker.Stop()
	}
	var previous snapshot
	for {
		select {
		case <-ctx.Done():
			return
		case <-signals:
			r.reload()
		case <-ticker.C:
			r.mu.Lock()
			read := r.read
			r.mu.Unlock()
			current := read.again()
			if !current.equal(read) && current.equal(previous) {
				r.reload()
			}
			previous = current
		}
	}
}

// reload reads the files now, and returns the outcome.
func (r *Reloader) reload() Status {
	r.mu.Lock()
	defer r.mu.Unlock()
	set, err := r.load()
	if err == nil {
		r.keep(r.files)
		r.install(set, "policy reloaded")
		r.reloads.WithLabelValues("ok").Inc()
		return r.status
	}
	r.reloads.WithLabelValues("failed").Inc()
	r.fail(err, "policy reload failed; the old policy stays in force")
	return r.status
}

// fail shows that the files are not what is in force.
func (r *Reloader) fail(err error, message string) {
	r.status.Errors = []string{err.Error()}
	if problems, ok := errors.AsType[policy.Problems](err); ok {
		r.status.Errors = lines(problems, false)
	}
	r.status.FailedAt = time.Now()
	r.healthy.Set(0)
	r.opts.Logger.Error(message, "error", r.status.Errors[0], "errors", len(r.status.Errors), "in_force_since", r.status.LoadedAt)
}

var errUnsteady = errors.New("the policy files kept changing while they were read")

// load reads one consistent version of the files: never some from before a swap and some from after it.
func (r *Reloader) load() (*policy.Set, error) {
	for range 5 {
		r.read = newSnapshot(r.opts.Path)
		files := new(policy.Copy)
		set, err := policy.Load(r.opts.Path, policy.Options{Team: r.opts.Team, SkipBroken: true, Last: r.last(), Reading: r.read.add, Copy: files})
		if !r.read.equal(r.read.again()) {
			continue
		}
		if r.opts.Path == "" && r.opts.Fallback != nil {
			set = r.opts.Fallback
		}
		if err == nil && r.opts.Accept != nil {
			err = r.opts.Accept(set)
		}
		if err == nil {
			r.files = files
		}
		return set, err
	}
	return nil, errUnsteady
}

const maxLoggedWarnings = 20

func (r *Reloader) install(set *policy.Set, message string) {
	r.holder.Store(set)
	before := r.status
	r.status = Status{
		Path: r.opts.Path, Team: r.opts.Team, Hash: set.Hash(), BaselineHash: set.BaselineHash(), ChangedAt: before.ChangedAt,
		Generation: before.Generation + 1, LoadedAt: time.Now(), Warnings: lines(set.Warnings(), true), Errors: []string{},
	}
	if r.status.Hash != before.Hash {
		r.status.ChangedAt = r.read.lastWritten()
		r.info.WithLabelValues(r.status.Hash, r.status.BaselineHash, r.status.Team).Set(1)
		r.info.DeleteLabelValues(before.Hash, before.BaselineHash, before.Team)
	}
	rules := 0
	for _, team := range set.Teams() {
		rules += len(team.Rules)
	}
	r.healthy.Set(1)
	r.rules.Set(float64(rules))
	r.skipped.Set(float64(set.Skipped()))
	for _, warning := range r.status.Warnings[:min(len(r.status.Warnings), maxLoggedWarnings)] {
		r.opts.Logger.Warn("doubtful policy", "detail", warning)
	}
	if rules == 0 && len(set.Baselines()) == 0 {
		r.opts.Logger.Warn("no rule is in force, so all traffic passes unchanged; set policies to a folder of team files")
	}
	r.opts.Logger.Info(message, "path", r.opts.Path, "teams", len(set.Teams()), "rules", rules, "baselines", len(set.Baselines()),
		"warnings", len(r.status.Warnings), "generation", r.status.Generation, "hash", r.status.Hash)
}

func lines(problems policy.Problems, warnings bool) []string {
	found := []string{}
	for _, p := range problems {
		if p.Warning == warnings {
			found = append(found, p.String())
		}
	}
	return found
}
