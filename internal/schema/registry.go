package schema

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"

	"github.com/weirmq/weir/internal/logx"
)

const (
	// Each topic may start this many lookups of IDs, so that a flood on one leaves room for the others.
	lookupsPerSecond = 10
	lookupBurst      = 50
	maxRunning       = 128
	// lookupPause lies between two lookups of the same thing, and failurePause after one that failed.
	lookupPause  = 100 * time.Millisecond
	failurePause = time.Second
	// replicaLag is how long a node of the registry may take to learn of what another has registered.
	replicaLag = 500 * time.Millisecond

	// Past these, what is in memory is forgotten, and read from disk or asked again.
	maxRemembered      = 10_000
	maxRememberedBytes = 32 << 20
)

// Options say how to reach a registry. Only URL is required.
type Options struct {
	URL       string
	Authorize func(*http.Request) error
	TLS       func() *tls.Config
	// Dir is where schemas are remembered. With ReadOnly, none is added there.
	Dir      string
	ReadOnly bool
	Logger   *slog.Logger
	Metrics  prometheus.Registerer
}

// Registry is a Schema Registry, with what is remembered of it. It is safe for concurrent use, and idle it runs nothing.
// A nil Registry stands for none, and knows no schema.
//
// Invariants:
//
//   - That a schema exists, and is registered under a subject, holds for good.
//   - That it does not, or is not, holds only for records that had arrived when the lookup began. A schema is registered
//     before its first record is sent, so no remembered "unknown" condemns it. All records that wait share the next lookup.
//   - A lookup that fails says nothing of any record.
//
// A topic that has used up its lookups of IDs asks for all versions of its subject instead, which settles any number of IDs at once.
type Registry struct {
	client   *client
	folder   folder
	readOnly bool
	log      *slog.Logger
	outcomes *prometheus.CounterVec

	ctx     context.Context
	stop    context.CancelFunc
	workers sync.WaitGroup

	mu         sync.Mutex
	known      map[ID]*known
	knownBytes int
	lookups    map[question]*lookup
	running    int
	allowances map[string]*rate.Limiter // by topic
}

// known is a schema that the registry has. It never changes, but is replaced by one with more subjects.
type known struct {
	saved    *savedSchema
	compiled compiled
	unusable error // if compiled is nil
	subjects map[string]bool
}

// question is about an ID, or else about all versions of a subject.
type question struct {
	id      ID
	subject string
}

// lookup is the history of a question.
type lookup struct {
	done    chan struct{} // while one is under way
	started time.Time     // when that was asked for
	next    time.Time     // the earliest time for another

	// The rest is of the last that succeeded, and of the failures since.
	began        time.Time
	members      map[ID]bool // of a subject
	unusable     error       // of an ID whose bundle could not be had
	failure      error
	failingSince time.Time
}

// Open does no I/O.
func Open(options Options) (*Registry, error) {
	if options.Authorize == nil {
		options.Authorize = func(*http.Request) error { return nil }
	}
	if options.TLS == nil {
		options.TLS = func() *tls.Config { return nil }
	}
	c, err := newClient(&options)
	if err != nil {
		return nil, err
	}
	r := &Registry{
		client: c, folder: folderFor(options.Dir, options.URL), readOnly: options.ReadOnly || options.Dir == "",
		log:   logx.Limited(cmp.Or(options.Logger, slog.New(slog.DiscardHandler))),
		known: map[ID]*known{}, lookups: map[question]*lookup{}, allowances: map[string]*rate.Limiter{},
		outcomes: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "weir_schema_lookups_total", Help: "Lookups in the schema registry.",
		}, []string{"outcome"}),
	}
	r.ctx, r.stop = context.WithCancel(context.Background())
	if options.Metrics != nil {
		options.Metrics.MustRegister(r.outcomes)
	}
	return r, nil
}

// Close ends the lookups that are under way.
func (r *Registry) Close() {
	if r == nil {
		return
	}
	r.mu.Lock()
	r.stop()
	r.mu.Unlock()
	r.workers.Wait()
}

// Ping says why the registry cannot be used, or returns nil.
func (r *Registry) Ping(ctx context.Context) error { return r.client.ping(ctx) }

// Versions counts the versions of a subject.
func (r *Registry) Versions(ctx context.Context, subject string) (int, error) {
	versions, err := r.client.api.SubjectVersions(ctx, subject)
	err = sortError(err)
	if errors.Is(err, errUnknown) {
		return 0, nil
	}
	return len(versions), err
}

// find returns a schema from memory or from disk, or nil.
func (r *Registry) find(id ID) *known {
	r.mu.Lock()
	k := r.known[id]
	r.mu.Unlock()
	if k != nil {
		return k
	}
	saved := r.folder.load(id)
	if saved == nil {
		return nil
	}
	return r.remember(id, newKnown(saved))
}

func newKnown(saved *savedSchema) *known {
	k := &known{saved: saved, subjects: map[string]bool{}}
	k.compiled, k.unusable = saved.compile()
	for _, subject := range saved.Subjects {
		k.subjects[subject] = true
	}
	return k
}

// remember keeps k, unless one with more subjects is there. It returns the one that it has kept.
func (r *Registry) remember(id ID, k *known) *known {
	r.mu.Lock()
	defer r.mu.Unlock()
	if old := r.known[id]; old != nil && len(old.subjects) >= len(k.subjects) {
		return old
	} else if old == nil {
		r.knownBytes += k.saved.size()
	}
	if len(r.known) >= maxRemembered || r.knownBytes > maxRememberedBytes {
		// The lookups go too, or a schema that could not be saved would pass for one that was not found.
		r.known, r.knownBytes = map[ID]*known{}, k.saved.size()
		r.forgetLookups()
	}
	r.known[id] = k
	return k
}

func (r *Registry) forgetLookups() {
	maps.DeleteFunc(r.lookups, func(_ question, l *lookup) bool { return l.done == nil })
	for _, l := range r.lookups {
		l.began = time.Time{}
	}
}

// need is what a record asks of the registry.
type need struct {
	id      ID
	subject string // "": any, or not known before the schema is
	topic   string // whose allowance pays
}

// answer is a schema, or that there is none such, or that this is not known yet.
type answer struct {
	known    *known // even if it is not the subject's
	member   bool
	unusable error
	pending  *PendingError
}

// ask never waits. It starts the lookup that is lacking for records which arrived by since.
func (r *Registry) ask(n need, since time.Time) answer {
	k := r.find(n.id)
	r.mu.Lock()
	defer r.mu.Unlock()
	k = cmp.Or(r.known[n.id], k)
	byID, bySubject := question{id: n.id}, question{subject: n.subject}
	fresh := func(q question) bool { return r.lookups[q] != nil && r.lookups[q].began.After(since) }
	listed := n.subject != "" && r.lookups[bySubject] != nil && r.lookups[bySubject].members[n.id]
	switch {
	case k != nil && (n.subject == "" || k.subjects[n.subject] || listed):
		return answer{known: k, member: true}
	case n.subject != "" && fresh(bySubject) && !listed:
		return answer{known: k}
	case fresh(byID) && k != nil && len(k.subjects) >= manySubjects:
		return answer{pending: r.start(bySubject, n.subject)}
	case fresh(byID):
		return answer{known: k, unusable: r.lookups[byID].unusable}
	case listed || r.lookups[byID] != nil && r.lookups[byID].done != nil || r.allows(n.topic):
		return answer{pending: r.start(byID, n.subject)}
	case n.subject != "":
		return answer{pending: r.start(bySubject, n.subject)}
	}
	return answer{pending: busy()}
}

func (r *Registry) allows(topic string) bool {
	if r.allowances[topic] == nil {
		if len(r.allowances) >= maxRemembered {
			clear(r.allowances)
		}
		r.allowances[topic] = rate.NewLimiter(lookupsPerSecond, lookupBurst)
	}
	return r.allowances[topic].Allow()
}

// start has a question looked up, unless that is under way.
func (r *Registry) start(q question, subject string) *PendingError {
	l := r.lookups[q]
	if l == nil || l.done == nil {
		if r.running == maxRunning || r.ctx.Err() != nil {
			return busy()
		}
		if len(r.lookups) >= maxRemembered {
			r.forgetLookups()
		}
		l = cmp.Or(l, &lookup{})
		l.done, l.started, r.lookups[q] = make(chan struct{}), time.Now(), l
		r.running++
		next, first := l.next, l.began.IsZero()
		r.workers.Go(func() { r.run(q, l, subject, next, first) })
	}
	pending := &PendingError{Since: cmp.Or(l.failingSince, l.started), failure: l.failure, done: l.done}
	if l.started.After(l.next) {
		pending.retryBy = l.started.Add(2 * failurePause)
	}
	return pending
}

// finding is the result of one look at the registry.
type finding struct {
	began    time.Time
	absent   bool // what was wanted is not there
	members  map[ID]bool
	unusable error
	failure  error
}

// run looks twice before it first finds that something is absent, since the first node may have lagged.
func (r *Registry) run(q question, l *lookup, subject string, notBefore time.Time, first bool) {
	found := r.lookAfter(time.Until(notBefore), q, subject)
	if found.absent && first {
		found = r.lookAfter(replicaLag, q, subject)
	}
	outcome := "found"
	if found.failure != nil {
		outcome = "failed"
		r.log.Warn("the schema registry cannot be asked; records with schemas that are not known yet wait for it", "error", found.failure)
	} else if found.absent {
		outcome = "unknown"
	}
	r.outcomes.WithLabelValues(outcome).Inc()

	r.mu.Lock()
	defer r.mu.Unlock()
	r.running--
	close(l.done)
	if found.failure != nil {
		l.done, l.next = nil, time.Now().Add(failurePause)
		l.failure, l.failingSince = found.failure, cmp.Or(l.failingSince, l.started)
		return
	}
	*l = lookup{next: time.Now().Add(lookupPause), began: found.began, members: found.members, unusable: found.unusable}
}

func (r *Registry) lookAfter(pause time.Duration, q question, subject string) finding {
	select {
	case <-time.After(pause):
	case <-r.ctx.Done():
	}
	found := finding{began: time.Now()}
	if q.subject != "" {
		found.members, found.failure = r.client.members(r.ctx, q.subject)
		found.absent = found.failure == nil // it is asked only about IDs that are in doubt
		return found
	}
	k, err := r.fetch(q.id)
	switch {
	case errors.Is(err, errUnknown):
		found.absent = true
	case errors.As(err, new(unusableError)):
		found.absent, found.unusable = true, err
	case err != nil:
		found.failure = err
	default:
		found.absent = subject != "" && !k.subjects[subject]
	}
	return found
}

// fetch learns a schema's subjects, and the schema unless it is known.
func (r *Registry) fetch(id ID) (*known, error) {
	k := r.find(id)
	var b *bundle
	if k == nil {
		var err error
		b, err = r.client.bundle(r.ctx, id)
		if err != nil {
			return nil, err
		}
	}
	subjects, err := r.client.subjects(r.ctx, id)
	if err != nil && !errors.Is(err, errUnknown) {
		return nil, err
	}
	if k == nil {
		k = newKnown(&savedSchema{Format: fileFormat, bundle: *b})
	} else if !slices.ContainsFunc(subjects, func(subject string) bool { return !k.subjects[subject] }) {
		return k, nil
	}
	k = k.with(subjects)
	if !r.readOnly {
		if err := r.folder.save(id, k.saved); err != nil {
			r.log.Warn("cannot remember a schema on disk; after a restart the registry is asked again", "error", err)
		}
	}
	return r.remember(id, k), nil
}

func (k *known) with(subjects []string) *known {
	more := *k
	more.saved, more.subjects = new(*k.saved), maps.Clone(k.subjects)
	for _, subject := range subjects {
		more.subjects[subject] = true
	}
	more.saved.Subjects = slices.Sorted(maps.Keys(more.subjects))
	return &more
}
