package principal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/sasl"

	"github.com/weirmq/weir/internal/kafka/upstream"
)

var errTokenExpired = errors.New("the client's token has expired, and the sidecar needs a new one to reach the cluster")

// principal holds the credentials of one name. Without a configured credential it is in one of three states:
//
//	present   it has a secret that the cluster has not rejected. New connections present the best one.
//	awaited   it has none: the sidecar has restarted or adopted its outbox, or its secret has expired or was
//	          rejected. Nothing is dialled, and its outboxes wait until a client brings one.
//	rejected  it has only passwords of the users file that the cluster rejects. They are still presented, since
//	          the user may be put back.
//
// A secret stays while a session uses it, and the best one for longer, since an outbox outlasts its client.
// Secrets are in memory only.
type principal struct {
	registry     *Registry
	name         string
	configuredOn [2]sasl.Mechanism // by side, or nil

	opening  sync.Once
	clusters [2]*upstream.Cluster // by side; the second is nil without a standby

	// The registry's lock guards these.
	secrets   []*secret
	mechanism string // under which the cluster last accepted a password, or ""
	holders   int    // sessions, outboxes' owners and reviews
	released  time.Time
	reviewed  time.Time
	reviewing bool
	refusals  int64 // the cluster's count when the last review began

	saving atomic.Int32 // admissions whose secrets are on their way to the store
}

// open makes the principal's Clusters, once.
func (p *principal) open() {
	p.opening.Do(func() {
		r := p.registry
		if passwords := r.listedUsers()[p.name]; len(passwords) > 0 && p.revealsSecrets() {
			record, _ := r.memory.load(context.Background(), p.name) // the configured mechanism stands in
			r.mu.Lock()
			p.mechanism = record.Mechanism
			p.list(passwords)
			r.mu.Unlock()
		}
		for _, side := range r.sides() {
			options := upstream.PrincipalOptions{Name: p.name, Credential: credential{p, side}, Passing: isPassing(p.name)}
			if r.opts.Memory != nil && !options.Passing {
				options.DataDir, options.Shared = r.opts.Memory(side, idOf(p.name))
			}
			p.clusters[side] = r.own.clusters[side].As(options)
		}
	})
}

func (p *principal) revealsSecrets() bool {
	return p.registry.opts.Credentials.AsClient && p.configured() == nil && p.name != ""
}

func (p *principal) release() {
	p.registry.mu.Lock()
	defer p.registry.mu.Unlock()
	p.holders--
	p.released = time.Now()
}

// Missing implements upstream.Credential.
func (p *principal) Missing() error {
	p.registry.mu.RLock()
	defer p.registry.mu.RUnlock()
	if p.configured() != nil || len(p.secrets) > 0 {
		return nil
	}
	return p.awaiting()
}

func (p *principal) awaiting() error {
	if p.revealsSecrets() {
		return fmt.Errorf("waiting for principal %.100q to connect again, or for its entry in upstream.credentials", p.name)
	}
	return fmt.Errorf("waiting for an entry for principal %.100q in upstream.credentials, or for upstream.sasl.as_client", p.name)
}

// Mechanism implements upstream.Credential. A broker is waiting for it, so this is when a client that has
// only an expired token would have to get a new one without the sidecar too. In an outage its session goes on.
func (p credential) Mechanism() (sasl.Mechanism, error) {
	if configured := p.configuredOn[p.side]; configured != nil {
		return configured, nil
	}
	r, now := p.registry, time.Now()
	r.mu.Lock()
	defer r.mu.Unlock()
	if best := p.best(now); best != nil {
		return r.presentOn(p.side, best), nil
	}
	if p.side == r.active() {
		p.drop(errTokenExpired, func(s *secret) bool { return s.expired(now) })
	}
	return nil, p.awaiting()
}

// The methods below need the registry's lock.

// best returns the secret to present, or nil.
func (p *principal) best(now time.Time) (best *secret) {
	for _, s := range p.secrets {
		if !s.expired(now) && (best == nil || s.betterThan(best)) {
			best = s
		}
	}
	return best
}

func (p *principal) find(like *secret) *secret {
	if i := slices.IndexFunc(p.secrets, func(s *secret) bool { return s.digest == like.digest }); i >= 0 {
		return p.secrets[i]
	}
	return nil
}

// keep returns the principal's own copy of a secret that has got a client in.
func (p *principal) keep(admitted *secret) *secret {
	s := p.find(admitted)
	if s == nil {
		s = admitted
		p.secrets = append(p.secrets, s)
	}
	if !admitted.accepted.IsZero() {
		s.mechanism, s.accepted, s.lifetime, s.rejected = admitted.mechanism, admitted.accepted, admitted.lifetime, false
		if s.password != "" {
			p.mechanism = s.mechanism
		}
	}
	return s
}

// list takes in the principal's passwords in the users file.
func (p *principal) list(passwords []string) {
	p.drop(errRemoved, func(s *secret) bool { return s.listed && !slices.Contains(passwords, s.password) })
	for _, password := range passwords {
		mechanism := cmp.Or(p.mechanism, p.registry.opts.Credentials.PasswordMechanism)
		p.keep(newPassword(p.name, password, mechanism)).listed = true
	}
}

// drop forgets secrets, and ends the sessions that they have let in.
func (p *principal) drop(why error, which func(*secret) bool) {
	p.secrets = slices.DeleteFunc(p.secrets, func(s *secret) bool {
		if !which(s) {
			return false
		}
		if s.sessions > 0 {
			p.registry.endSessions(why, func(session *Session) bool { return session.secret == s })
		}
		return true
	})
}
