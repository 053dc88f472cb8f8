// Package principal knows who the sidecar's clients are, and as whom the sidecar goes to the cluster for them.
//
// Under a shared credential a principal is only a name. Otherwise each has an upstream.Cluster of its own, with
// its own connections and its own memory of what the cluster has shown it, and nothing is ever sent for one
// principal under the credential of another, or the sidecar's.
//
//	admit.go       lets a client in, by the cluster's word or, in an outage, by what is remembered
//	principal.go   one principal's secrets, of which the sidecar presents the best
//	remembered.go  slow hashes of the secrets that the cluster has accepted
//	issuer.go      the remembered keys of the tokens' issuer
//	review.go      ends the sessions of users who have been removed
package principal

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"log/slog"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/twmb/franz-go/pkg/sasl"

	"github.com/weirmq/weir/internal/kafka/auth"
	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/internal/logx"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/proxy/internal/standby"
)

const (
	maxPrincipals = 1024
	maxNameBytes  = 1000
	// idleLife is how long a principal with no client and no outbox stays in memory, and its secrets with it.
	idleLife = time.Hour
)

// Credentials are all that the sidecar can present to one cluster.
type Credentials struct {
	TLS *auth.ClientTLS // nil: plaintext
	// Own is the sidecar's own, or nil. If PerPrincipal, it serves only what was stored with no principal.
	Own sasl.Mechanism
	// AsClient has the sidecar present what each client has presented.
	AsClient bool
	// PasswordMechanism is for a password whose client used a mechanism that the cluster does not offer, or is not here.
	PasswordMechanism string
	// Configured wins over what a client has presented.
	Configured map[string]sasl.Mechanism
}

// PerPrincipal reports whether the cluster sees each principal apart.
func (c *Credentials) PerPrincipal() bool { return c.AsClient || len(c.Configured) > 0 }

// Clients says how the sidecar knows its clients. Each field may be zero.
type Clients struct {
	Users *auth.UserList
	// SoleUser admits no second user of Users, since both would act under one credential.
	SoleUser bool
	Issuer   *auth.Issuer
	// Claim is the one that names a token's principal.
	Claim string
}

// Options are a Registry's parts. Only Cluster is required.
type Options struct {
	Cluster     *upstream.Cluster // the sidecar's own
	Credentials Credentials
	Clients     Clients
	// Standby, if set, has a second cluster. StandbyCredentials serve the same principals as Credentials.
	Standby            *standby.Switch
	StandbyCredentials Credentials
	// Values keeps the hashes of secrets and the issuer's keys. AsClient needs it.
	Values store.Values
	// Memory says where a principal's memory of the cluster is kept. id is fit for a file's name.
	Memory  func(side standby.Side, id string) (dir string, shared upstream.Shared)
	Logger  *slog.Logger
	Metrics prometheus.Registerer
}

// Registry holds the principals and their clients' sessions. It is safe for concurrent use.
type Registry struct {
	opts    Options
	log     *slog.Logger // limited, since clients cause most lines
	own     *principal
	memory  remembered
	keys    issuerKeys
	running sync.WaitGroup

	mu         sync.RWMutex // guards these, and the principals' secrets; never held during I/O
	principals map[string]*principal
	sessions   map[*Session]bool
	soleUser   string // the last one who was alone in the users file
}

// New returns a Registry. Run keeps it up to date.
func New(opts Options) *Registry {
	r := &Registry{
		opts: opts, log: logx.Limited(cmp.Or(opts.Logger, slog.New(slog.DiscardHandler))),
		principals: map[string]*principal{}, sessions: map[*Session]bool{},
	}
	r.own = &principal{registry: r, configuredOn: [2]sasl.Mechanism{opts.Credentials.Own, opts.StandbyCredentials.Own}, reviewed: time.Now()}
	r.own.clusters[standby.Primary] = opts.Cluster
	if opts.Standby != nil {
		r.own.clusters[standby.Standby] = opts.Standby.Cluster(standby.Standby)
	}
	r.memory = remembered{values: opts.Values, turn: make(chan struct{}, 1)}
	r.keys = issuerKeys{issuer: opts.Clients.Issuer, values: opts.Values, log: r.log}
	r.listedUsers()
	with := promauto.With(opts.Metrics)
	for name, gauge := range map[string]struct {
		help   string
		counts func(*principal) bool
	}{
		"weir_principals":         {"Principals that have connections of their own to the cluster.", func(p *principal) bool { return p != r.own }},
		"weir_principals_saving":  {"Principals whose new secret is still being hashed and stored.", func(p *principal) bool { return p.saving.Load() > 0 }},
		"weir_principals_revoked": {"Credentials that the cluster has rejected, and that get no custody.", func(p *principal) bool { return p.cluster().Revoked() }},
	} {
		with.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: gauge.help}, func() float64 { return r.count(gauge.counts) })
	}
	return r
}

func (r *Registry) count(counts func(*principal) bool) (n float64) {
	for _, p := range r.all() {
		if counts(p) {
			n++
		}
	}
	return n
}

// all lists the principals, and the sidecar itself.
func (r *Registry) all() []*principal {
	r.mu.RLock()
	all := append(make([]*principal, 0, len(r.principals)+1), r.own)
	for _, p := range r.principals {
		all = append(all, p)
	}
	r.mu.RUnlock()
	for _, p := range all[1:] {
		p.open()
	}
	return all
}

// PerPrincipal reports whether the cluster sees each principal apart.
func (r *Registry) PerPrincipal() bool { return r.opts.Credentials.PerPrincipal() }

// CanPresent reports whether the sidecar has anything to present to the cluster for a principal. It does no I/O but a
// look at the users file, and keeps no principal in memory.
func (r *Registry) CanPresent(name string) bool {
	r.mu.RLock()
	p := r.principals[name]
	revealed := p != nil && len(p.secrets) > 0
	r.mu.RUnlock()
	credentials := &r.opts.Credentials
	return revealed || credentials.Configured[name] != nil || credentials.AsClient && len(r.listedUsers()[name]) > 0
}

// For returns the active cluster as a principal's clients reach it. The caller does not keep it for long; see Hold.
func (r *Registry) For(name string) *upstream.Cluster { return r.On(r.active(), name) }

// On is For on either side.
func (r *Registry) On(side standby.Side, name string) *upstream.Cluster {
	if !r.PerPrincipal() || name == "" {
		return r.own.clusters[side]
	}
	r.mu.RLock()
	p := r.principals[name]
	inUse := p != nil && p.holders > 0
	r.mu.RUnlock()
	if inUse {
		p.open()
		return p.clusters[side]
	}
	clusters, release := r.HoldBoth(name)
	release()
	return clusters[side]
}

// Hold returns the cluster for the owner of an outbox, and keeps it until release is called. "" is the sidecar itself.
// A principal that is not here has a cluster too, on which every request fails and says what it waits for.
func (r *Registry) Hold(name string) (cluster *upstream.Cluster, release func()) {
	p := r.hold(name)
	return p.cluster(), p.release
}

func (r *Registry) hold(name string) *principal {
	r.mu.Lock()
	p := r.principals[name]
	if name == "" {
		p = r.own
	} else if p == nil {
		p = &principal{registry: r, name: name, reviewed: time.Now()}
		p.configuredOn = [2]sasl.Mechanism{r.opts.Credentials.Configured[name], r.opts.StandbyCredentials.Configured[name]}
		r.principals[name] = p
	}
	p.holders++
	r.mu.Unlock()
	if p != r.own {
		p.open()
	}
	return p
}

// idOf stands for a name, which may be any text, in a file's name or a key.
func idOf(name string) string {
	sum := sha256.Sum256([]byte(name))
	return hex.EncodeToString(sum[:16])
}

// Close closes the principals' connections, after Run has ended. It leaves the sidecar's own Cluster.
func (r *Registry) Close() {
	r.running.Wait()
	for _, p := range r.all()[1:] {
		p.close()
	}
}
