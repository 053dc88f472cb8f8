// Package admission checks a batch before it enters a lane: which rule applies, whether its acks, its topic and its records
// satisfy that rule, and how long its client should pause. It also remembers what traffic it has seen.
package admission

import (
	"context"
	"fmt"
	"log/slog"
	"runtime"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/logx"
	"github.com/weirmq/weir/internal/schema"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/policy"
)

// Options are a Gate's parts.
type Options struct {
	Policies *policy.Holder
	// Settings is upstream.Cluster's TopicSettings, for a principal.
	Settings func(principal, topic string) (upstream.Settings, error)
	// Compacted is upstream.Cluster's Compacted. If it is nil, no topic is compacted.
	Compacted func(principal, topic string) (bool, error)
	// Durable reports whether the store would keep what it took now. If it is nil, it never would.
	Durable func() bool
	Schemas *schema.Registry      // nil: none
	Context context.Context       // its end ends Await; nil: none
	Logger  *slog.Logger          // nil: none
	Metrics prometheus.Registerer // nil: none
	Now     func() time.Time      // nil: time.Now
}

// Verdict is what becomes of a batch.
type Verdict struct {
	// Rule is nil if the batch is not for a lane: no rule, mode: observe, a baseline that has nothing to do, or a
	// transaction, which may yet be refused.
	Rule *policy.Rule
	// Acks is the level to send upstream: the client's own unless a rule upgrades it, and at least 1 with a Rule.
	Acks int16
	// Refusal, if set, fails the whole batch. It has been logged and counted.
	Refusal *Refusal
	// Invalid lists, in order, what is to be dead-lettered or dropped as Rule.OnInvalid says.
	Invalid []Invalid
	// MessageIDs has one element per record under dedupe, zero where the record has no ID or is invalid.
	MessageIDs []store.MessageID
	// Unchecked, if set, says why the records cannot be checked yet, and has a schema.PendingError. From Check, such a
	// verdict has counted nothing and lets nothing pass: it is to be asked for again, or of Defer if MayDefer is set.
	Unchecked error
	MayDefer  bool
	// Throttle is how long the client should pause after this request.
	Throttle time.Duration
}

// Refusal is the error for a batch. Reason is a short constant, and Message is for people.
type Refusal struct {
	Code            int16
	Reason, Message string
}

// Invalid is a record that failed a check. Index -1 means the whole batch, which could not be decoded.
type Invalid struct {
	Index   int
	Message string
}

// Gate checks batches against their rules. It is safe for concurrent use.
type Gate struct {
	opts     Options
	log      *slog.Logger
	traffic  traffic
	labels   labels
	buckets  buckets
	observed recentIDs
	refused  refusedTransactions
	// decoders bounds the batches that are being expanded at one time, and so their memory.
	decoders chan struct{}
}

// New returns a Gate, and registers its metrics.
func New(opts Options) *Gate {
	if opts.Now == nil {
		opts.Now = time.Now
	}
	if opts.Compacted == nil {
		opts.Compacted = func(_, _ string) (bool, error) { return false, nil }
	}
	if opts.Context == nil {
		opts.Context = context.Background()
	}
	if opts.Logger == nil {
		opts.Logger = slog.New(slog.DiscardHandler)
	}
	g := &Gate{opts: opts, log: logx.Limited(opts.Logger), decoders: make(chan struct{}, max(2, runtime.GOMAXPROCS(0)))}
	if opts.Metrics != nil {
		opts.Metrics.MustRegister(&g.labels)
	}
	return g
}

// Rule returns the rule in force for a client and topic, whatever its mode, or nil.
func (g *Gate) Rule(c policy.Client, topic string) *policy.Rule {
	return g.opts.Policies.Load().Decide(c, topic)
}

// arrival is one batch on its way through the gate.
type arrival struct {
	client policy.Client
	topic  string
	acks   policy.Acks
	batch  wire.Batch
	now    time.Time
	rule   *policy.Rule
	flow   *flow
	series *series

	arrived time.Time // with its request
	defers  bool      // it may pass unchecked
}

// Check decides on one whole batch, whose CRC has been checked and whose acks are 0, 1 or -1. It blocks only for the first
// batch to a topic, while the topic's settings are fetched.
func (g *Gate) Check(c policy.Client, topic string, acks int16, batch wire.Batch, arrived time.Time) Verdict {
	return g.decide(arrival{client: c, topic: topic, acks: policy.Acks(acks), batch: batch, arrived: arrived})
}

// Defer is Check for a batch that is to wait in the outbox if its schemas cannot be looked up yet.
func (g *Gate) Defer(c policy.Client, topic string, acks int16, batch wire.Batch, arrived time.Time) Verdict {
	return g.decide(arrival{client: c, topic: topic, acks: policy.Acks(acks), batch: batch, arrived: arrived, defers: true})
}

// Await reports whether it is worth asking again about records that were unchecked. It waits for that until a time at most.
func (g *Gate) Await(unchecked error, until time.Time) bool {
	return schema.Pending(unchecked).Wait(g.opts.Context, until)
}

func (g *Gate) decide(a arrival) Verdict {
	c, topic, batch := a.client, a.topic, a.batch
	a.now, a.rule = g.opts.Now(), g.Rule(c, topic)
	team := ""
	if a.rule != nil {
		team = a.rule.Team
	}
	a.flow, a.series = g.traffic.flow(c, topic, a.now), g.labels.series(team, topic)
	a.rule = g.ruleForBatch(&a)

	v := Verdict{Acks: int16(a.acks)}
	switch {
	case a.rule == nil:
		a.series.add(unmatched, int64(batch.Count()))
	case batch.Transactional():
		v = g.checkTransactional(&a)
	case a.rule.Mode == policy.Observe:
		g.observe(&a)
	case a.rule.Passes(a.acks):
		a.series.add(admitted, int64(batch.Count()))
	default:
		v = g.enforce(&a)
	}
	if !a.waits(&v) {
		a.flow.record(&a, team, &v)
		g.observeBeside(a)
	}
	return v
}

// waits reports whether the batch has no verdict yet, and stays where it is.
func (a *arrival) waits(v *Verdict) bool { return v.Unchecked != nil && (!a.defers || !v.MayDefer) }

func (g *Gate) enforce(a *arrival) Verdict {
	v, cause := g.evaluate(a)
	if a.waits(&v) {
		return v
	}
	if v.Refusal != nil {
		a.series.add(cause, 1)
		g.logAbout(a, slog.LevelWarn, "batch refused by policy", "error", kerr.TypedErrorForCode(v.Refusal.Code).Message,
			"reason", v.Refusal.Reason, "detail", v.Refusal.Message)
		return v
	}
	a.series.add(admitted, int64(a.batch.Count()))
	if a.acks.WeakerThan(a.rule.Acks) {
		a.series.add(upgraded, 1)
	}
	if v.Throttle > 0 {
		a.series.add(throttled, int64(v.Throttle))
	}
	return v
}

// evaluate returns what enforcing the rule means, and with a refusal the counter for its cause.
func (g *Gate) evaluate(a *arrival) (Verdict, counter) {
	rule := a.rule
	v := Verdict{Rule: rule, Acks: int16(policy.AcksLeader)}
	if a.acks == policy.AcksAll || rule.Acks == policy.AcksAll {
		v.Acks = int16(policy.AcksAll)
	}
	refuse := func(cause counter, code *kerr.Error, message string) (Verdict, counter) {
		message = fmt.Sprintf("%s refuses this write to %s: %s", rule.Author(), a.topic, message)
		return Verdict{Rule: rule, Acks: v.Acks, Refusal: &Refusal{Code: code.Code, Reason: counters[cause].label, Message: message}}, cause
	}
	if rule.RejectsAcks(a.acks) {
		return refuse(refusedWeakAcks, kerr.PolicyViolation, fmt.Sprintf("it has acks=%s; set the producer to acks=%s", a.acks, rule.Acks))
	}
	if code, shortfall := g.checkTopic(a); shortfall != "" {
		return refuse(refusedRequire, code, shortfall)
	}
	if looksInside(rule, a.batch) {
		g.inspect(a, &v)
		// Under dedupe, a record that turned out invalid would have used up its message ID.
		v.MayDefer = !rule.OnExhausted.Fails() && rule.Dedupe == nil && !a.batch.Transactional()
		if a.waits(&v) {
			return v, 0
		}
		if len(v.Invalid) > 0 && rule.OnInvalid == policy.Reject {
			return refuse(refusedInvalid, kerr.PolicyViolation, describeInvalid(v.Invalid, a.batch))
		}
	}
	v.Throttle = g.buckets.charge(rule, int64(len(a.batch)), int64(a.batch.Count()), a.now)
	return v, 0
}

func (g *Gate) logAbout(a *arrival, level slog.Level, message string, details ...any) {
	about := []any{"team", a.rule.Team, "topic", a.topic, "client", clip(a.client.ID), "rule", a.rule.Source()}
	g.log.Log(context.Background(), level, message, append(about, details...)...)
}
