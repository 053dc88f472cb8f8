package principal

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/weirmq/weir/internal/kafka/auth"
)

const (
	// tick is also the least time between two routine reviews, since some clusters take only four connections a second.
	tick = 500 * time.Millisecond
	// A broker does not close a removed user's connections, so each credential is presented anew every reviewEvery.
	reviewEvery = 30 * time.Second
	// troublePause is the time between the reviews of a credential that is refused.
	troublePause = 2 * time.Second
)

var (
	errRemoved  = errors.New("the user is no longer in sasl.users_file")
	errRejected = errors.New("the cluster no longer accepts the client's secret")
)

// Run ends the sessions of users who have been removed, from the file or from the cluster, until ctx ends.
func (r *Registry) Run(ctx context.Context) {
	if r.opts.Clients.Issuer != nil {
		r.running.Go(func() { r.keys.keepFresh(ctx) })
	}
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		r.closeUnused(time.Now().Add(-idleLife))
		all := r.all()
		r.followUsersFile(all)
		for _, p := range r.due(all) {
			r.running.Go(func() {
				r.review(ctx, p)
				r.mu.Lock()
				defer r.mu.Unlock()
				p.reviewing = false
			})
		}
	}
}

func (r *Registry) followUsersFile(all []*principal) {
	if r.opts.Clients.Users == nil {
		return
	}
	// A session that is admitted after this look at the file must not be judged by it.
	r.mu.RLock()
	earlier := make(map[*Session]bool, len(r.sessions))
	for s := range r.sessions {
		earlier[s] = s.listed
	}
	r.mu.RUnlock()
	users := r.listedUsers()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.endSessions(errRemoved, func(s *Session) bool { return earlier[s] && users[s.Name] == nil })
	for _, p := range all {
		if p.revealsSecrets() {
			p.list(users[p.name])
		}
	}
}

// endSessions needs the registry's lock.
func (r *Registry) endSessions(why error, which func(*Session) bool) {
	for s := range r.sessions {
		if which(s) {
			delete(r.sessions, s)
			s.end(why)
		}
	}
}

// due marks and returns the principals to review now: those that have met a refusal, and the one whose turn is most overdue.
func (r *Registry) due(all []*principal) (due []*principal) {
	r.mu.Lock()
	defer r.mu.Unlock()
	var routine *principal
	for _, p := range all {
		since := time.Since(p.reviewed)
		switch {
		case p.reviewing || p.configured() == nil && len(p.secrets) == 0:
		case p.cluster().Refusals() != p.refusals && (p.refusals == 0 || since > troublePause), p.cluster().Revoked() && since > troublePause:
			due = append(due, p)
		case since > reviewEvery && (routine == nil || p.reviewed.Before(routine.reviewed)):
			routine = p
		}
	}
	if routine != nil {
		due = append(due, routine)
	}
	for _, p := range due {
		p.reviewing, p.reviewed, p.refusals = true, time.Now(), p.cluster().Refusals()
	}
	return due
}

// review presents each of a principal's credentials to the cluster. Without a verdict it changes nothing.
func (r *Registry) review(ctx context.Context, p *principal) {
	side := r.active()
	cluster := p.clusters[side]
	if p.configuredOn[side] != nil {
		limited, cancel := context.WithTimeout(ctx, fullPatience)
		_, err := r.own.clusters[side].Verify(limited, p.configuredOn[side])
		cancel()
		if err == nil {
			cluster.CredentialAccepted()
		} else if errors.Is(err, auth.ErrRevoked) {
			cluster.CredentialRevoked(err)
		}
	}
	var accepted bool
	var revocation error
	for _, s := range r.secretsToReview(p) {
		err := r.verify(ctx, &s, fullPatience)
		switch {
		case err == nil:
			accepted = true
			r.mu.Lock()
			if p.find(&s) != nil {
				p.keep(&s)
			}
			r.mu.Unlock()
		case errors.Is(err, auth.ErrRejected) && !s.expired(time.Now()):
			revocation = err
			r.reject(ctx, p, &s)
		}
	}
	r.remember(ctx, p)
	switch {
	case p.configured() != nil:
	case accepted:
		cluster.CredentialAccepted()
	case revocation != nil:
		cluster.CredentialRevoked(revocation)
	}
}

// secretsToReview returns copies, and first lets go of the secrets that nothing needs any more.
func (r *Registry) secretsToReview(p *principal) (secrets []secret) {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := time.Now()
	best, reachable := p.best(now), p.cluster().Health() == nil
	// A cluster that limits sessions ends one with its token, also one that began here while the cluster was away.
	limited := reachable && slices.ContainsFunc(p.secrets, func(s *secret) bool { return s.lifetime > 0 })
	p.drop(errTokenExpired, func(s *secret) bool {
		return s.sessions == 0 && !s.listed && s != best || limited && s.expired(now)
	})
	for _, s := range p.secrets {
		if !s.expired(now) {
			secrets = append(secrets, *s)
		}
	}
	return secrets
}

// reject ends the sessions that a secret has let in. Those of a listed user go on while the file has another password.
func (r *Registry) reject(ctx context.Context, p *principal, like *secret) {
	if !like.listed {
		r.forget(ctx, p.name, like) // first, or its client could get in again by that
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	s := p.find(like)
	if s == nil {
		return
	}
	s.rejected = true
	p.drop(errRejected, func(s *secret) bool { return s.rejected && !s.listed })
	allRejected := !slices.ContainsFunc(p.secrets, func(s *secret) bool { return s.listed && !s.rejected })
	r.endSessions(errRejected, func(session *Session) bool {
		return session.secret == s || s.listed && allRejected && session.listed && session.principal == p
	})
}

// closeUnused forgets the principals that nobody has held since some time, and returns how many.
func (r *Registry) closeUnused(since time.Time) int {
	var unused []*principal
	r.mu.Lock()
	for name, p := range r.principals {
		if p.holders == 0 && !p.reviewing && p.released.Before(since) {
			delete(r.principals, name)
			unused = append(unused, p)
		}
	}
	r.mu.Unlock()
	for _, p := range unused {
		p.close()
	}
	return len(unused)
}
