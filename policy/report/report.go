// Package report tells an operator about the policy: the rules in force, the rule for one client and topic, and the
// audit of what each is really guaranteed. Its types are the JSON that `weir policy` and the console read.
package report

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/internal/httpapi"
	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/policy"
	"github.com/weirmq/weir/policy/guarantee"
	"github.com/weirmq/weir/policy/reload"
)

// The paths. All are read with GET.
const (
	PolicyPath  = "/api/v1/policy"
	ExplainPath = "/api/v1/policy/explain" // ?topic=&client_id=&principal=
	ClientsPath = "/api/v1/policy/clients"
	AuditPath   = "/api/v1/policy/audit"
)

// Cluster is what an audit needs of an upstream.Cluster.
type Cluster interface {
	Metadata(ctx context.Context, req *kmsg.MetadataRequest) (*kmsg.MetadataResponse, error)
	Topics() []*upstream.Topic
	TopicSettings(name string) (upstream.Settings, error)
}

// Service makes the reports of one sidecar.
type Service struct {
	Build    httpapi.Build
	Reloader *reload.Reloader
	Cluster  Cluster
	// Traffic is the gate's table, and the number of batches that it had no room for.
	Traffic func() ([]guarantee.Traffic, int64)
}

// Clients is the response at ClientsPath. It costs the cluster nothing.
type Clients struct {
	Clients         []guarantee.Traffic `json:"clients"`
	UnlistedBatches int64               `json:"unlisted_batches"`
}

// Policy describes the rules in force.
func (s *Service) Policy() Policy {
	p := describePolicy(s.Reloader.Policies().Load(), s.Reloader.Status())
	p.Build = s.Build
	return p
}

// Explain describes the rule for one client and topic.
func (s *Service) Explain(ctx context.Context, client policy.Client, topic string) Explanation {
	s.lookUp(ctx, topic)
	return Explain(s.Reloader.Policies().Load(), client, topic, s.Cluster)
}

// Clients lists who has written what since the start.
func (s *Service) Clients() Clients {
	seen, unlisted := s.Traffic()
	return Clients{seen, unlisted}
}
