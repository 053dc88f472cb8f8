// Package upstream is the sidecar's side of the cluster: connections, pipelined
// Produce, producer IDs, and a memory of the cluster that outlasts an outage and
// a restart. Everything is safe for concurrent use unless it says otherwise.
package upstream

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/sasl"

	"github.com/weirmq/weir/internal/kafka/auth"
	"github.com/weirmq/weir/internal/logx"
)

// AnyBroker stands for whichever broker responds.
const AnyBroker int32 = -1

// Reasons why a request was not sent.
var (
	errClosed      = errors.New("the sidecar is shutting down")
	ErrNoLeader    = errors.New("the partition has no leader")
	errLeaderMoved = errors.New("the leader moved while earlier batches were in flight")
	// errTopicGone means that the topic was deleted or made again, or that another cluster responds now.
	errTopicGone = errors.New("the topic no longer exists under the same ID and cluster")
)

// Shared is a place where a sidecar leaves what it knows of the cluster, for others or for its next run.
type Shared interface {
	// Load returns nil if nothing was saved.
	Load(ctx context.Context) ([]byte, error)
	Save(ctx context.Context, memory []byte) error
}

// Options configure a Cluster. Only Seeds is required.
type Options struct {
	Seeds []string // host:port
	TLS   *auth.ClientTLS
	SASL  sasl.Mechanism
	// PerPrincipal says that clients go by As. Without SASL, this Cluster then only learns versions, and what they tell it.
	PerPrincipal bool
	DataDir      string // where the memory of the cluster is kept
	Shared       Shared
	Logger       *slog.Logger
	Metrics      prometheus.Registerer
	// CountWith, in place of Metrics, is a cluster whose counters this one adds to.
	CountWith *Cluster
	// FollowsSettings names the topics whose settings are read before they are needed. Nil names none.
	FollowsSettings func(topic string) bool

	// ClusterID names the only cluster that is used. "" means the remembered one, or else the first one seen.
	ClusterID string
	// Section is where the configuration has this cluster, for remedies. "" means upstream.
	Section string
	// StoredID keeps the cluster's ID with the store's records, so that it lasts as long as they do.
	StoredID Shared
}

// Cluster is a Kafka cluster as the sidecar sees it.
type Cluster struct {
	opts    Options
	log     *slog.Logger
	noisy   *slog.Logger
	metrics *metrics
	ctx     context.Context // ends at Close
	cancel  context.CancelFunc
	workers sync.WaitGroup

	memory   *memory
	identity identity
	saver    saver
	reach    *reach
	router   router
	settings settingsWatch
	greeting sync.Map // local addresses of the connections being set up

	// These belong to a principal.
	pool     connPool
	backoff  setupBackoff
	refusals atomic.Int64

	root       *Cluster // c itself, unless As made it
	principal  PrincipalOptions
	principals sync.Map // a root's: the set of those that As has made

	refreshWanted chan struct{}
	reachable     atomic.Pointer[health] // nil until the first attempt ends
	lastGood      atomic.Pointer[target] // where a request for any broker goes first
}

type health struct {
	err   error
	at    time.Time
	since time.Time // when err became other than nil
}

// New reads what is remembered of the cluster and starts to keep it fresh. It
// does not wait for the cluster.
func New(opts Options) (*Cluster, error) {
	if len(opts.Seeds) == 0 {
		return nil, errors.New("no brokers to connect to: set upstream.brokers")
	}
	if opts.Logger == nil {
		opts.Logger = slog.New(slog.DiscardHandler)
	}
	c := newCluster(opts, &reach{addresses: map[string]*address{}, returned: make(chan struct{}, 1)})
	if err := c.recall(); err != nil {
		c.cancel()
		return nil, err
	}
	if opts.CountWith != nil {
		c.metrics = opts.CountWith.metrics
	} else {
		c.metrics = newMetrics(opts.Metrics, c)
	}
	c.start()
	return c, nil
}

func newCluster(opts Options, reach *reach) *Cluster {
	c := &Cluster{
		opts:          opts,
		log:           opts.Logger,
		noisy:         logx.Limited(opts.Logger),
		reach:         reach,
		refreshWanted: make(chan struct{}, 1),
	}
	c.root = c
	c.saver.wanted = make(chan struct{}, 1)
	c.identity.seeds, c.identity.contacting = map[string]string{}, make(chan struct{}, 1)
	c.router.init(c)
	c.settings.init()
	c.ctx, c.cancel = context.WithCancel(context.Background())
	c.pool = connPool{ctx: c.ctx, dial: c.dial, absent: c.reach.isAbsent, lines: map[line][]*sharedConn{}}
	return c
}

func (c *Cluster) start() {
	if c.isRoot() && c.MissingCredential() != nil {
		c.workers.Go(c.keepInTouch)
	} else {
		c.workers.Go(c.keepFresh)
		c.workers.Go(c.keepSettingsFresh)
	}
	c.workers.Go(c.keepSaved)
	if c.opts.StoredID != nil {
		c.workers.Go(c.keepIDStored)
	}
}

// Close fails the calls in flight and closes every connection but those from Dial.
func (c *Cluster) Close() {
	c.root.principals.Delete(c)
	c.cancel()
	c.router.close()
	c.workers.Wait()
	c.saveToDisk()
}

// Health returns nil if the cluster responded when it was last asked, or has not been asked yet.
func (c *Cluster) Health() error {
	if h := c.reachable.Load(); h != nil {
		return h.err
	}
	return nil
}

func (c *Cluster) setHealth(err error) {
	now := &health{err: err, at: time.Now()}
	if err != nil {
		now.since = now.at
		if last := c.reachable.Load(); last != nil && last.err != nil {
			now.since = last.since
		}
	}
	before := c.reachable.Swap(now)
	switch {
	case errors.As(err, new(missingError)): // whoever waits for the credential says so
	case err != nil && (before == nil || before.err == nil):
		c.noisy.Warn("the cluster is unreachable", "error", err)
		c.Refresh()
		c.root.Refresh()
	case errors.Is(err, ErrSeedsDisagree) && !errors.Is(before.err, ErrSeedsDisagree):
		c.noisy.Warn("the cluster is unreachable", "error", err)
	case err == nil && (before == nil || before.err != nil):
		c.noisy.Info("the cluster is reachable", "cluster_id", c.ID())
		signal(c.reach.returned)
	}
}

func signal(ch chan<- struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}
