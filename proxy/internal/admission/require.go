package admission

import (
	"errors"
	"log/slog"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/policy"
	"github.com/weirmq/weir/policy/guarantee"
)

// checkTopic says why the topic does not meet the rule's require, and with which error, or returns "".
func (g *Gate) checkTopic(a *arrival) (code *kerr.Error, shortfall string) {
	need := a.rule.Require
	if need == (policy.Require{}) {
		return nil, ""
	}
	settings, err := g.opts.Settings(a.client.Principal, a.topic)
	switch {
	case err == nil:
		return kerr.PolicyViolation, guarantee.TopicSettings(settings).Shortfall(need)
	case errors.Is(err, upstream.ErrSettingsDenied):
		return kerr.PolicyViolation, "the sidecar may not read the topic's settings, so it cannot check require; grant it DescribeConfigs on the topic, or remove require"
	case errors.Is(err, upstream.ErrSettingsUnsupported):
		// Such a service keeps its copies in its own way, and the replicas in its metadata say nothing of them.
		a.series.add(unverified, 1)
		g.logAbout(a, slog.LevelWarn, "require cannot be checked on this cluster; look up what its provider promises, and remove require", "error", err)
		return nil, ""
	}
	// Metadata has told the number of replicas, and nothing more.
	shortfall = guarantee.TopicSettings(settings).Shortfall(need)
	if shortfall != "" || need.MinInsyncReplicas <= 1 && !need.NoUncleanElection || a.rule.Mode == policy.Observe {
		return kerr.PolicyViolation, shortfall
	}
	// Every client retries this error, and knows from it that nothing was written.
	return kerr.NotEnoughReplicas, "the cluster has not yet told the topic's settings, so require cannot be checked; send it again"
}
