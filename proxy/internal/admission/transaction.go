package admission

import (
	"log/slog"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/policy"
)

// maxRefusedTransactions bounds the producers that are remembered for a refused batch. Each is forgotten when it aborts,
// so only those that died before that pile up, and the oldest of them makes room.
const maxRefusedTransactions = 10_000

// checkTransactional applies a rule's checks to a batch of a transaction, which is either refused whole or passed on whole.
// Storing, splitting or dropping any of it would let the transaction commit without it.
func (g *Gate) checkTransactional(a *arrival) Verdict {
	checks := inTransaction(*a.rule)
	a.rule = checks

	v := Verdict{Acks: int16(a.acks)}
	if checks.Mode == policy.Observe {
		g.observe(a)
	} else {
		enforced := g.enforce(a)
		if enforced.Unchecked != nil {
			return enforced
		}
		v.Refusal, v.Throttle = enforced.Refusal, enforced.Throttle
		if a.acks.WeakerThan(checks.Acks) {
			v.Acks = int16(checks.Acks)
		}
	}
	switch {
	case v.Refusal == nil:
		a.series.add(transactional, int64(a.batch.Count()))
	case !kerr.TypedErrorForCode(v.Refusal.Code).Retriable: // otherwise the batch comes again, and is checked then
		g.refused.add(producer{a.client.Principal, a.batch.ProducerID()}, refusedTransaction{a.batch.ProducerEpoch(), v.Refusal.Message, a.now})
	}
	return v
}

func inTransaction(rule policy.Rule) *policy.Rule {
	rule.OnInvalid, rule.Dedupe = policy.Reject, nil
	return &rule
}

// MayCommit reports whether the producer's open transaction has had no batch refused. The cluster never saw such a batch,
// and some clients commit after a failed send if the application asks them to.
func (g *Gate) MayCommit(c policy.Client, producerID int64, epoch int16) bool {
	t, refused := g.refused.find(producer{c.Principal, producerID}, epoch)
	if refused {
		g.log.Warn("a transaction may not commit, since a batch of it was refused; the producer has to abort it",
			slog.String("client", clip(c.ID)), slog.Int64("producer_id", producerID), slog.String("detail", t.why))
	}
	return !refused
}

// Aborted is told when the coordinator has confirmed an abort. Under the older protocol the next transaction has the same epoch.
func (g *Gate) Aborted(c policy.Client, producerID int64, epoch int16) {
	g.refused.forget(producer{c.Principal, producerID}, epoch)
}

// producer has the principal, since a refused batch never meets the cluster, and its sender may have named any ID.
type producer struct {
	principal string
	id        int64
}

// refusedTransactions holds, by producer, the open transactions that lack a batch.
type refusedTransactions struct {
	mu  sync.Mutex
	all map[producer]refusedTransaction
}

type refusedTransaction struct {
	epoch int16
	why   string
	at    time.Time
}

func (r *refusedTransactions) add(p producer, t refusedTransaction) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.all == nil {
		r.all = map[producer]refusedTransaction{}
	}
	known, ok := r.all[p]
	if ok && known.epoch > t.epoch {
		return // a late batch of an earlier transaction, or of a fenced producer
	}
	if !ok && len(r.all) >= maxRefusedTransactions {
		delete(r.all, r.oldest())
	}
	r.all[p] = t
}

func (r *refusedTransactions) oldest() (p producer) {
	var earliest time.Time
	for id, t := range r.all {
		if earliest.IsZero() || t.at.Before(earliest) {
			p, earliest = id, t.at
		}
	}
	return p
}

func (r *refusedTransactions) find(p producer, epoch int16) (refusedTransaction, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	t, ok := r.all[p]
	return t, ok && t.epoch == epoch
}

func (r *refusedTransactions) forget(p producer, epoch int16) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.all[p].epoch <= epoch {
		delete(r.all, p)
	}
}
