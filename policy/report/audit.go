package report

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/policy"
	"github.com/weirmq/weir/policy/guarantee"
)

const (
	listTimeout   = 5 * time.Second
	lookUpTimeout = 2 * time.Second
	auditTimeout  = 20 * time.Second
	auditReaders  = 8
)

// Audit is the response at AuditPath.
type Audit struct {
	Rows []Row `json:"rows"`
	// ClusterError says why the cluster's topics could not be listed. The rows then rest on what is remembered.
	ClusterError    string `json:"cluster_error,omitempty"`
	UnlistedBatches int64  `json:"unlisted_batches"`
}

// Row is the guarantee for one client that was seen writing to a topic, or else for a team's clients at large.
type Row struct {
	Topic     string `json:"topic"`
	Client    string `json:"client"`
	Team      string `json:"team,omitempty"`
	Rule      string `json:"rule,omitempty"` // its source
	Guarantee string `json:"guarantee"`
	// State says why the writes get retry_later, whatever the rule's on_exhausted is.
	State    policy.State             `json:"state,omitempty"`
	Findings []guarantee.Finding      `json:"findings"`
	Settings *guarantee.TopicSettings `json:"settings,omitempty"`
	Seen     *guarantee.Traffic       `json:"seen,omitempty"`
	// Sidecars are those that gave this row, in a FleetAudit.
	Sidecars []string `json:"sidecars,omitempty"`
}

// Audit assesses every topic of the cluster, internal ones aside, and every client seen since the start.
func (s *Service) Audit(ctx context.Context) Audit {
	ctx, cancel := context.WithTimeout(ctx, auditTimeout)
	defer cancel()
	traffic, unlisted := s.Traffic()
	audit := Audit{Rows: []Row{}, UnlistedBatches: unlisted}
	// Without a credential of its own, the sidecar knows the topics that its principals keep fresh.
	if err := s.refreshTopics(ctx); err != nil && !errors.Is(err, upstream.ErrNoOwnCredential) {
		audit.ClusterError = err.Error()
	}
	writers := map[string][]*guarantee.Traffic{}
	for _, topic := range s.Cluster.Topics() {
		if !topic.Internal {
			writers[topic.Name] = nil
		}
	}
	for i := range traffic {
		writers[traffic[i].Topic] = append(writers[traffic[i].Topic], &traffic[i])
	}

	set := s.Reloader.Policies().Load()
	teams := map[string]*policy.Team{}
	for _, team := range set.Teams() {
		teams[team.Name] = team
	}
	for _, c := range s.readSettings(ctx, slices.Sorted(maps.Keys(writers))) {
		before := len(audit.Rows)
		for _, c.Seen = range writers[c.Topic] {
			c.Rule = set.Decide(policy.Client{ID: c.Seen.ClientID, Principal: c.Seen.Principal}, c.Topic)
			client := c.Seen.ClientID
			if c.Seen.Principal != "" {
				client += " as " + c.Seen.Principal
			}
			audit.Rows = append(audit.Rows, newRow(c, client))
		}
		if len(audit.Rows) > before {
			continue
		}
		for _, c.Rule = range set.RulesFor(c.Topic) {
			clients := "every client"
			if team := teams[c.Rule.Team]; team != nil {
				clients = describeClients(set, team)
			} else if len(audit.Rows) > before {
				clients = "every other client"
			}
			audit.Rows = append(audit.Rows, newRow(c, "("+clients+")"))
		}
		if len(audit.Rows) == before {
			audit.Rows = append(audit.Rows, newRow(c, "(every client)"))
		}
	}
	return audit
}

func (s *Service) refreshTopics(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	_, err := s.Cluster.Metadata(ctx, kmsg.NewPtrMetadataRequest())
	return err
}

// lookUp lets the sidecar learn of a topic that it has not seen yet. If that fails, the topic's settings stay unknown.
func (s *Service) lookUp(ctx context.Context, topic string) {
	ctx, cancel := context.WithTimeout(ctx, lookUpTimeout)
	defer cancel()
	req := kmsg.NewPtrMetadataRequest()
	req.Topics, req.AllowAutoTopicCreation = []kmsg.MetadataRequestTopic{{Topic: &topic}}, false
	_, _ = s.Cluster.Metadata(ctx, req)
}

func (s *Service) readSettings(ctx context.Context, topics []string) []guarantee.Case {
	cases := make([]guarantee.Case, len(topics))
	var readers errgroup.Group
	readers.SetLimit(auditReaders)
	for i, topic := range topics {
		readers.Go(func() error {
			settings, err := upstream.Settings{}, upstream.ErrSettingsUnknown
			if ctx.Err() == nil {
				settings, err = s.Cluster.TopicSettings(topic)
			}
			cases[i] = guarantee.Case{Topic: topic, Settings: guarantee.TopicSettings(settings), SettingsErr: err}
			return nil
		})
	}
	_ = readers.Wait() // each case carries its own error
	return cases
}

func newRow(c guarantee.Case, client string) Row {
	row := Row{Topic: c.Topic, Client: client, Findings: guarantee.Assess(c), Seen: c.Seen}
	row.Guarantee = guarantee.Summary(row.Findings)
	if c.Rule != nil {
		row.Team, row.Rule = c.Rule.Team, c.Rule.Source()
		if c.Rule.Mode == policy.Enforce && !c.Rule.StateCustody && !c.Rule.BaselineOnly {
			row.State = c.State()
		}
	}
	if c.SettingsErr == nil {
		row.Settings = &c.Settings
	}
	return row
}
