package standby

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/internal/kafka/wire"
)

const (
	// pollWait is how long a broker keeps a Fetch for decisions. A new record ends it at once.
	pollWait = 2 * time.Second
	// The pause before a topic is read again doubles between these.
	firstPause, maxPause = 50 * time.Millisecond, time.Second

	holdKey    = "hold"
	notePrefix = "note/"
)

var errNotRead = errors.New("the cluster has not responded yet")

// entry is the value of a record of DecisionsTopic. It has one of these.
type entry struct {
	Decision *Decision `json:"decision,omitempty"`
	Hold     *Hold     `json:"hold,omitempty"`
	Note     *note     `json:"note,omitempty"`
}

// decisionKey keeps compaction from choosing between two decisions.
func decisionKey(d *Decision) string {
	return fmt.Sprintf("decision/%d/%d", d.Number, d.Time.UnixNano())
}

// decisionLog is DecisionsTopic on one cluster.
type decisionLog struct {
	owner *Switch
	side  Side
	topic topic

	failure  atomic.Pointer[error] // nil while it is read to its end
	tried    chan struct{}         // closed after the first read or failure
	endFirst func()
}

func newDecisionLog(s *Switch, side Side) *decisionLog {
	l := &decisionLog{owner: s, side: side, topic: topic{s.Cluster(side), DecisionsTopic}, tried: make(chan struct{})}
	l.failure.Store(&errNotRead)
	l.endFirst = sync.OnceFunc(func() { close(l.tried) })
	return l
}

func (l *decisionLog) trouble() error {
	if err := l.failure.Load(); err != nil {
		return *err
	}
	return nil
}

func (l *decisionLog) append(ctx context.Context, key string, e entry) error {
	value, err := json.Marshal(e)
	if err != nil {
		return err
	}
	return l.topic.append(ctx, key, value)
}

// follow reads the topic until the Switch is closed.
func (l *decisionLog) follow() {
	for pause := firstPause; ; pause = min(2*pause, maxPause) {
		err := l.tail(l.owner.ctx)
		if l.failure.Swap(&err) == nil {
			pause = firstPause
		}
		l.endFirst()
		if refusal, ok := errors.AsType[*kerr.Error](err); ok && !refusal.Retriable {
			l.owner.noisy.Error("cannot read the decisions on the "+l.side.String()+" cluster", "error", err,
				"mend", "let the sidecar's principal create, describe, read and write the topics that begin with "+DecisionsTopic)
		}
		if !sleep(l.owner.ctx, pause) {
			return
		}
	}
}

// tail reads from the start, since the topic may have been made again, and ends only with an error.
func (l *decisionLog) tail(ctx context.Context) error {
	isSidecar := l.owner.opts.Name != ""
	r, err := l.topic.open(ctx, earliestOffset, isSidecar)
	if err != nil {
		return err
	}
	defer r.conn.Close()
	found := findings{owner: l.owner}
	for wait := time.Duration(0); ; {
		atEnd, err := r.read(ctx, wait, found.add)
		if err != nil {
			return err
		}
		if !atEnd {
			continue
		}
		found.apply()
		l.failure.Store(nil)
		l.endFirst()
		wait = pollWait
		if d := l.owner.State().Decision; isSidecar && d.Number > found.decision.Number && d.concerns(l.owner.ids()) {
			if err := l.append(ctx, decisionKey(&d), entry{Decision: &d}); err != nil {
				l.owner.noisy.Warn("cannot copy the decision to the "+l.side.String()+" cluster", "error", err)
			}
		}
	}
}

// catchUp takes in all that the topic has now.
func (l *decisionLog) catchUp(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, publishTimeout)
	defer cancel()
	found := findings{owner: l.owner}
	if err := l.topic.readAll(ctx, earliestOffset, found.add); err != nil {
		return err
	}
	found.apply()
	return nil
}

// LastDecision returns the latest decision that a cluster has as a pair's primary, or the zero one. It creates nothing.
// A cluster that has since been moved to, as a later pair's standby, has none.
func LastDecision(ctx context.Context, cluster *upstream.Cluster) (last Decision, err error) {
	var movedTo time.Time // as a standby, whose numbers are another pair's
	err = topic{cluster, DecisionsTopic}.readAll(ctx, earliestOffset, func(record *wire.Record) {
		var e entry
		if json.Unmarshal(record.Value, &e) != nil || e.Decision == nil {
			return
		}
		if e.Decision.concerns([2]string{Primary: cluster.ID()}) && e.Decision.beats(&last) {
			last = *e.Decision
		}
		if e.Decision.Active() == Standby && e.Decision.ClusterID == cluster.ID() && e.Decision.Time.After(movedTo) {
			movedTo = e.Decision.Time
		}
	})
	if movedTo.After(last.Time) {
		return Decision{}, err
	}
	return last, err
}

// findings are the last word of a topic. Only that is applied, so that a sidecar which starts does not live through the history.
type findings struct {
	owner    *Switch
	decision Decision
	hold     Hold
}

func (f *findings) add(record *wire.Record) {
	var e entry
	if err := json.Unmarshal(record.Value, &e); err != nil {
		f.owner.noisy.Warn("ignoring a record of "+DecisionsTopic+" that no sidecar wrote", "error", err)
		return
	}
	switch {
	case e.Decision != nil && e.Decision.concerns(f.owner.ids()) && e.Decision.beats(&f.decision):
		f.decision = *e.Decision
	case e.Hold != nil && (e.Hold.ID != f.hold.ID || e.Hold.follows(&f.hold)):
		f.hold = *e.Hold
	case e.Note != nil:
		f.owner.learnNote(string(record.Key), *e.Note)
	}
}

func (f *findings) apply() {
	f.owner.learn(f.decision)
	f.owner.learnHold(f.hold)
}
