package upstream

// A principal that acts as itself has a Cluster of its own, made by As. It has its own connections, health and memory,
// so it waits for no other, and knows nothing that the cluster has not shown to it. With the sidecar's own Cluster, its
// root, it shares only the choice of the cluster, the metrics, and the knowledge of which addresses respond.
//
// The root remembers all that any principal has seen. That is for operators and for the brokers' ports, and never for a client.

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"

	"github.com/weirmq/weir/internal/kafka/auth"
)

// ErrNoOwnCredential fails every request of a root that has none.
var ErrNoOwnCredential = errors.New("this has no principal, and the sidecar has no credential of its own: give upstream.sasl one beside as_client")

// Credential is what a principal presents, which changes as its clients come and go.
type Credential interface {
	// Missing says why there is nothing to present, or is nil. Nothing is dialled meanwhile.
	Missing() error
	// Mechanism is called when a broker is ready for it.
	Mechanism() (sasl.Mechanism, error)
}

// PrincipalOptions describe a principal. DataDir and Shared are as in Options, and must be the principal's own.
type PrincipalOptions struct {
	Name       string
	Credential Credential
	DataDir    string
	Shared     Shared
	// Passing says that the principal will not come back, so that nothing may be taken into custody for it.
	Passing bool
}

// As returns the cluster as a principal sees it. The caller closes that before c.
func (c *Cluster) As(principal PrincipalOptions) *Cluster {
	opts := c.opts
	opts.SASL, opts.StoredID, opts.ClusterID = nil, nil, c.ID()
	opts.DataDir, opts.Shared, opts.Logger = principal.DataDir, principal.Shared, c.log.With("principal", principal.Name)
	own := newCluster(opts, c.reach)
	own.root, own.principal, own.metrics, own.noisy = c, principal, c.metrics, c.noisy.With("principal", principal.Name)
	if err := own.recall(); err != nil {
		own.log.Warn("cannot read what a principal has seen of the cluster; it starts afresh, and saves nothing", "error", err)
		own.opts.DataDir, own.opts.Shared, own.memory = "", nil, newMemory()
	}
	own.identity.stored.unread.Store(false) // the root sees to the store's cluster ID
	own.memory.root = c.memory
	c.principals.Store(own, true)
	own.start()
	return own
}

func (c *Cluster) isRoot() bool { return c.principal.Credential == nil }

func (c *Cluster) eachPrincipal(f func(*Cluster)) {
	for principal := range c.principals.Range {
		f(principal.(*Cluster))
	}
}

// MissingCredential says why every request fails without a dial, or is nil.
func (c *Cluster) MissingCredential() error {
	switch {
	case !c.isRoot():
		return missing(c.principal.Credential.Missing())
	case c.opts.PerPrincipal && c.opts.SASL == nil:
		return missing(ErrNoOwnCredential)
	}
	return nil
}

// missingError is an outage to everything but the log, where it needs no more words than its own.
type missingError struct{ error }

func (e missingError) Unwrap() []error {
	return []error{e.error, auth.ErrAuthentication, auth.ErrNoCredentials}
}

func missing(why error) error {
	if why == nil {
		return nil
	}
	return missingError{why}
}

// mechanism returns nil if the cluster takes no SASL.
func (c *Cluster) mechanism() (sasl.Mechanism, error) {
	if c.isRoot() {
		return c.opts.SASL, nil
	}
	mechanism, err := c.principal.Credential.Mechanism()
	return mechanism, missing(err)
}

// tellRoot lets the root check whose response this is, and remember it too.
func (c *Cluster) tellRoot(addr string, resp *kmsg.MetadataResponse) error {
	if err := c.root.learn(addr, resp, nil); err != nil {
		return err
	}
	if own, id := c.ID(), c.root.ID(); own != "" && own != id {
		c.moveTo(id)
	}
	return nil
}

// seenByNoPrincipal leaves out the topics that may be absent from the root's own survey only for want of a permission.
func (c *Cluster) seenByNoPrincipal(topics []*Topic) []*Topic {
	c.eachPrincipal(func(principal *Cluster) {
		topics = slices.DeleteFunc(topics, func(t *Topic) bool {
			_, seen := principal.Topic(t.Name)
			return seen
		})
	})
	return topics
}

// Ping returns nil if any broker responds to ApiVersions, which takes no credential.
func (c *Cluster) Ping(ctx context.Context) error {
	conn, err := firstToConnect(ctx, c.candidates(), c.contactIfPresent, (*Conn).Close)
	if err == nil {
		conn.Close()
	}
	return err
}

// keepInTouch stands in for keepFresh in a root that has no credential.
func (c *Cluster) keepInTouch() {
	for {
		err := c.Ping(c.ctx)
		if c.ctx.Err() != nil {
			return
		}
		next := outagePause
		if err == nil {
			next = refreshInterval
		}
		c.setHealth(err)
		if !sleep(c.ctx, outagePause, nil) || !sleep(c.ctx, next-outagePause, c.refreshWanted) {
			return
		}
	}
}

// contactIfPresent is contact for a caller that has no part in the root's connections.
func (c *Cluster) contactIfPresent(ctx context.Context, to target) (*Conn, error) {
	a := c.reach.address(to.addr)
	if err := c.reach.admit(ctx, a); err != nil {
		return nil, err
	}
	began := time.Now()
	conn, err := c.contact(ctx, to, a)
	if err != nil && ctx.Err() == nil && !auth.Refused(err) {
		c.unreachable(a, began, err)
	}
	return conn, err
}

// verdict is a broker's on a credential.
type verdict struct {
	lifetime time.Duration
	refusal  error
}

// Verify presents a credential on a connection of its own, and returns how long the cluster would honour the session.
// The error is a verdict only if it is auth.ErrRejected or auth.ErrMechanism.
func (c *Cluster) Verify(ctx context.Context, mechanism sasl.Mechanism) (lifetime time.Duration, err error) {
	others := c.OtherClusters()
	candidates := slices.DeleteFunc(c.candidates(), func(t target) bool {
		return slices.ContainsFunc(others, func(s Seed) bool { return s.Addr == t.addr })
	})
	if len(candidates) == 0 { // they may have become the right cluster's since
		candidates = c.candidates()
	}
	ask := func(ctx context.Context, to target) (*verdict, error) { return c.verifyAt(ctx, to, mechanism) }
	v, err := firstToConnect(ctx, candidates, ask, func(*verdict) {})
	if err != nil {
		return 0, err
	}
	return v.lifetime, v.refusal
}

// verifyAt takes a broker that hangs up on the credential again and again, and on nothing else, to mean no.
func (c *Cluster) verifyAt(ctx context.Context, to target, mechanism sasl.Mechanism) (*verdict, error) {
	const hangUps = 3
	for tries := 1; ; tries++ {
		lifetime, err := c.present(ctx, to, mechanism)
		switch {
		case err == nil, errors.Is(err, auth.ErrRejected), errors.Is(err, auth.ErrMechanism):
			return &verdict{lifetime, err}, nil
		case !errors.Is(err, auth.ErrHungUp):
			return nil, err
		case tries == hangUps:
			return &verdict{refusal: auth.Persistent(err)}, nil
		}
	}
}

func (c *Cluster) present(ctx context.Context, to target, mechanism sasl.Mechanism) (time.Duration, error) {
	conn, err := c.contactIfPresent(ctx, to)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	lifetime, err := auth.Authenticate(ctx, mechanism, to.addr, conn.Request)
	if err != nil {
		return 0, err
	}
	resp, err := conn.Request(ctx, brokersOnly())
	if err != nil {
		return 0, err
	}
	if own, found := c.ID(), clusterIDOf(resp.(*kmsg.MetadataResponse)); own != "" && own != found {
		return 0, fmt.Errorf("checking a credential: %w", &OtherClusterError{Addr: to.addr, Found: found, Own: own, Section: c.opts.Section})
	}
	return lifetime, nil
}
