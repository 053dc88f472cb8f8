package principal

import (
	"github.com/twmb/franz-go/pkg/sasl"

	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/proxy/internal/standby"
)

// With a standby, each principal has a Cluster on both sides, so that its rights there are known before they are needed.
// The secrets that clients reveal serve both. Only the active cluster lets a client in, or ends its session.

// credential is a principal's upstream.Credential on one side.
type credential struct {
	*principal
	side standby.Side
}

func (r *Registry) sides() []standby.Side {
	if r.opts.Standby == nil {
		return standby.Sides[:1]
	}
	return standby.Sides[:]
}

func (r *Registry) active() standby.Side {
	if r.opts.Standby == nil {
		return standby.Primary
	}
	return r.opts.Standby.State().Active()
}

// HoldBoth is Hold for both sides.
func (r *Registry) HoldBoth(name string) (clusters [2]*upstream.Cluster, release func()) {
	p := r.hold(name)
	return p.clusters, p.release
}

// presentOn gives the standby a password under its own mechanism. The secret's is the one that the primary took.
func (r *Registry) presentOn(side standby.Side, s *secret) sasl.Mechanism {
	if side == standby.Primary || s.password == "" {
		return s.present()
	}
	return (&secret{user: s.user, password: s.password, mechanism: r.opts.StandbyCredentials.PasswordMechanism}).present()
}

func (p *principal) cluster() *upstream.Cluster { return p.clusters[p.registry.active()] }

func (p *principal) configured() sasl.Mechanism { return p.configuredOn[p.registry.active()] }

func (p *principal) close() {
	for _, side := range p.registry.sides() {
		p.clusters[side].Close()
	}
}
