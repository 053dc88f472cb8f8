package principal

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/internal/kafka/auth"
	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/proxy/internal/standby"
)

const (
	// verdictLife lets the connections that a client opens together share one check.
	verdictLife = time.Second
	// The cluster gets knownPatience for a secret that would get in without it, and otherwise fullPatience.
	knownPatience = 2 * time.Second
	fullPatience  = 5 * time.Second
)

// Session is one connection of an admitted client.
type Session struct {
	Name string
	// Owner is whose lanes and outboxes its writes use: Name, or "" under a shared credential.
	Owner    string
	Clusters [2]*upstream.Cluster // by side
	Lifetime time.Duration        // that the cluster gives a session; 0: no limit

	principal *principal
	secret    *secret // that it ends with, or nil
	listed    bool    // it ends with its user's last line in the users file
	end       func(why error)
}

// Leave says that the connection is closed, or has authenticated again. s may be nil.
func (s *Session) Leave() {
	if s == nil {
		return
	}
	r := s.principal.registry
	r.mu.Lock()
	delete(r.sessions, s)
	if s.secret != nil {
		s.secret.sessions--
	}
	r.mu.Unlock()
	s.principal.release()
}

// HasCredential reports whether a client's certificate is enough for it to reach the cluster.
func (r *Registry) HasCredential(name string) bool {
	return !r.PerPrincipal() || r.opts.Credentials.Configured[name] != nil
}

// AdmitCertificate lets in a client that has not used SASL. It never gets a secret that another client has revealed.
func (r *Registry) AdmitCertificate(name string, end func(why error)) (*Session, error) {
	if !r.HasCredential(name) {
		return nil, fmt.Errorf("upstream.credentials has no entry for principal %.100q", name)
	}
	return r.join(&Session{Name: name, end: end}, nil), nil
}

// Admit decides on a client at the end of its SASL exchange. end is called, and must not block, if the session has to end.
// The error is auth.ErrUnchecked if the client should try again.
func (r *Registry) Admit(ctx context.Context, presented auth.Presented, end func(why error)) (*Session, error) {
	name, err := nameOf(presented, r.opts.Clients.Claim, r.opts.Cluster.ID())
	if err != nil {
		return nil, err
	}
	session := &Session{Name: name, listed: presented.Listed, end: end}
	if !r.opts.Credentials.AsClient || presented.Listed && r.HasCredential(name) {
		return r.admitListed(session, presented)
	}
	secrets := r.secretsOf(name, presented)
	admitted, err := r.check(ctx, name, secrets)
	if err != nil {
		return nil, err
	}
	if err := r.makeRoom(name); err != nil {
		return nil, err
	}
	session.Lifetime = admitted.lifetime
	byCluster := !admitted.accepted.IsZero() // read before the principal has it
	r.join(session, admitted)
	r.welcome(ctx, session.principal, byCluster)
	return session, nil
}

func (r *Registry) admitListed(session *Session, presented auth.Presented) (*Session, error) {
	if _, _, err := auth.AdmitListed(presented); err != nil {
		return nil, err
	}
	if !r.HasCredential(session.Name) {
		return nil, fmt.Errorf("upstream.credentials has no entry for principal %.100q", session.Name)
	}
	if _, listed := r.listedUsers()[session.Name]; !listed {
		return nil, errors.New("sasl.users_file has gained users, who would all act under the sidecar's one credential: " + ShareOrNot)
	}
	return r.join(session, nil), nil
}

// ShareOrNot is the remedy when several principals would act under one credential.
const ShareOrNot = "set upstream.sasl.as_client or upstream.credentials or, if that is meant, upstream.shared_credential: true"

// listedUsers returns the passwords of those users of the file who may come in.
func (r *Registry) listedUsers() map[string][]string {
	if r.opts.Clients.Users == nil {
		return nil
	}
	users := r.opts.Clients.Users.Passwords()
	if !r.opts.Clients.SoleUser {
		return users
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for name, passwords := range users {
		if len(users) == 1 || name == r.soleUser {
			r.soleUser = name
			return map[string][]string{name: passwords}
		}
	}
	return nil
}

// secretsOf returns what the cluster is to be shown, of which it must accept one. During a rotation the cluster may
// have another of a listed user's passwords than the client.
func (r *Registry) secretsOf(name string, presented auth.Presented) (secrets []*secret) {
	switch {
	case presented.Mechanism == auth.OAuthBearer:
		return []*secret{newToken(presented)}
	case !presented.Listed:
		return []*secret{newPassword(name, presented.Password, presented.Mechanism)}
	}
	for _, password := range r.listedUsers()[name] {
		s := newPassword(name, password, presented.Mechanism)
		s.listed = true
		secrets = append(secrets, s)
	}
	return secrets
}

// check returns the secret that gets the client in. The cluster decides, and memory only if the cluster does not.
func (r *Registry) check(ctx context.Context, name string, secrets []*secret) (*secret, error) {
	err := errRemoved
	for _, s := range secrets {
		held := r.held(name, s)
		if held != nil && time.Since(held.accepted) < verdictLife {
			return held, nil
		}
		known, patience := held != nil || s.listed, fullPatience
		if known {
			patience = knownPatience
		}
		err = r.verify(ctx, s, patience)
		switch {
		case err == nil:
			return s, nil
		case errors.Is(err, auth.ErrRejected), errors.Is(err, auth.ErrMechanism):
			continue
		case known:
			return s, nil
		}
		if unknown := r.recognise(ctx, name, s); unknown != nil {
			return nil, fmt.Errorf("%w: the cluster does not respond (%v), and %v", auth.ErrUnchecked, err, unknown) //nolint:errorlint // neither is a verdict
		}
		return s, nil
	}
	if errors.Is(err, auth.ErrRejected) {
		r.rejected(ctx, name, secrets[0])
	}
	return nil, verdictOf(err)
}

// verdictOf tells the client no more than the broker would have, and not the broker's address.
func verdictOf(err error) error {
	if reason := auth.Reason(err); reason != "" {
		return errors.New(reason)
	}
	return err
}

// held returns a copy of a secret that the principal has in memory, if it still holds.
func (r *Registry) held(name string, like *secret) *secret {
	r.mu.RLock()
	defer r.mu.RUnlock()
	p := r.principals[name]
	if p == nil {
		return nil
	}
	s := p.find(like)
	if s == nil || s.rejected || s.expired(time.Now()) {
		return nil
	}
	held := *like
	held.mechanism, held.accepted, held.lifetime = s.mechanism, s.accepted, s.lifetime
	if held.password == "" && held.lifetime > 0 { // a session ends with its token
		held.lifetime = max(held.lifetime-time.Since(s.accepted), time.Millisecond)
	}
	return &held
}

// verify asks the cluster about a secret that no principal has yet, and notes an acceptance in it.
func (r *Registry) verify(ctx context.Context, s *secret, patience time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	side := r.active()
	cluster := r.own.clusters[side]
	lifetime, err := cluster.Verify(ctx, r.presentOn(side, s))
	if other := r.opts.Credentials.PasswordMechanism; side == standby.Primary && errors.Is(err, auth.ErrMechanism) && s.password != "" && s.mechanism != other {
		s.mechanism = other
		lifetime, err = cluster.Verify(ctx, s.present())
	}
	if err == nil {
		s.accepted, s.lifetime = time.Now(), lifetime
	}
	return err
}

// recognise returns nil if the cluster has accepted the secret before, or the token is like those that it has.
func (r *Registry) recognise(ctx context.Context, name string, s *secret) error {
	if s.expired(time.Now()) {
		return errors.New("the token has expired")
	}
	record, err := r.memory.load(ctx, name)
	if err != nil {
		return err
	}
	err = errors.New("it has not accepted this secret before")
	if s.password == "" && record.Tokens != nil {
		err = r.keys.verify(ctx, s, *record.Tokens)
		if err == nil {
			return nil
		}
	}
	if r.memory.match(ctx, record, s) != nil {
		s.remembered = true
		return nil
	}
	return err
}

// rejected sees to it that a secret which the cluster has rejected does not get in during an outage. A stranger's
// wrong guess changes nothing.
func (r *Registry) rejected(ctx context.Context, name string, s *secret) {
	if s.listed || r.held(name, s) != nil {
		p := r.hold(name)
		defer p.release()
		r.review(ctx, p)
	}
	if !s.listed && r.held(name, s) == nil {
		r.forget(ctx, name, s)
	}
}

func (r *Registry) forget(ctx context.Context, name string, s *secret) {
	if isPassing(name) {
		return
	}
	if err := r.memory.forget(ctx, name, s); err != nil {
		r.log.Warn("cannot forget a secret that the cluster has rejected", "principal", name, "error", err)
	}
}

// makeRoom fails if there are too many principals, and none that is unused.
func (r *Registry) makeRoom(name string) error {
	r.mu.RLock()
	full := r.principals[name] == nil && len(r.principals) >= maxPrincipals
	r.mu.RUnlock()
	if full && r.closeUnused(time.Now().Add(-time.Minute)) == 0 {
		return fmt.Errorf("%w: the sidecar serves %d principals already, which is its limit", auth.ErrUnchecked, maxPrincipals)
	}
	return nil
}

// join completes a session. admitted is nil unless the client's own secret goes to the cluster.
func (r *Registry) join(session *Session, admitted *secret) *Session {
	if r.PerPrincipal() {
		session.Owner = session.Name
	}
	p := r.hold(session.Owner)
	session.principal, session.Clusters = p, p.clusters
	r.mu.Lock()
	defer r.mu.Unlock()
	r.sessions[session] = true
	if admitted == nil {
		return session
	}
	if s := p.keep(admitted); !session.listed {
		session.secret = s
		s.sessions++
	}
	return session
}

// welcome follows a client's admission by its own secret: what waited for that goes on, and a restart will know it.
func (r *Registry) welcome(ctx context.Context, p *principal, byCluster bool) {
	if !byCluster {
		p.cluster().Refresh()
		return
	}
	if p.configured() == nil {
		p.cluster().CredentialAccepted()
	}
	saved := make(chan struct{})
	p.saving.Add(1)
	r.running.Go(func() {
		defer close(saved)
		defer p.saving.Add(-1)
		r.remember(context.WithoutCancel(ctx), p)
	})
	brief, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	if p.cluster().Health() != nil { // for want of this secret, and its client must not be taken to be in an outage
		_, _ = p.cluster().Metadata(brief, &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{}})
	}
	select {
	case <-saved:
	case <-brief.Done():
	}
}

// remember stores the slow hashes of the secrets that the cluster has accepted, and that are not stored yet.
func (r *Registry) remember(ctx context.Context, p *principal) {
	if isPassing(p.name) {
		return
	}
	var accepted []secret
	news := false
	r.mu.Lock()
	for _, s := range p.secrets {
		if !s.accepted.IsZero() && !s.rejected {
			news = news || !s.remembered
			accepted = append(accepted, *s)
			s.remembered = true
		}
	}
	r.mu.Unlock()
	if !news {
		return
	}
	err := r.memory.save(ctx, p.name, accepted)
	if err == nil {
		return
	}
	r.log.Warn("cannot remember a client's secret, so it would not get in after a restart during an outage", "principal", p.name, "error", err)
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, s := range p.secrets {
		if slices.ContainsFunc(accepted, func(tried secret) bool { return tried.digest == s.digest && !tried.remembered }) {
			s.remembered = false // the next review tries again
		}
	}
}
