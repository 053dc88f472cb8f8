package failover

import (
	"context"
	"slices"

	"github.com/weirmq/weir/internal/httpapi"
	"github.com/weirmq/weir/proxy/internal/standby"
)

// checkDecisions finds a target to which no decision could be written.
func (c *checker) checkDecisions(ctx context.Context) {
	if err := standby.CheckTopics(ctx, c.target); err != nil {
		c.add(httpapi.Failure, "decisions", err.Error(), "let the sidecar's principal create, read and write the topics that begin with "+standby.DecisionsTopic)
	}
}

// findHidden notes the topics that other sidecars write to and this one may not see, so that it cannot watch their mirror.
func (c *checker) findHidden(ctx context.Context, reports []standby.Report) {
	if c.sourceErr != nil {
		return
	}
	var unlisted []string
	for _, r := range reports {
		for _, name := range r.Topics {
			if _, listed := c.sourceTopics[name]; !listed && !c.skips(name) && !slices.Contains(c.hidden, name) {
				unlisted = append(unlisted, name)
			}
		}
	}
	slices.Sort(unlisted)
	c.hidden = append(c.hidden, hiddenAmong(ctx, c.source, slices.Compact(unlisted))...)
}
