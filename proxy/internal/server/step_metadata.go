package server

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/policy"
)

const (
	// outagePace delays each response that might make a client ask again at once.
	outagePace = 200 * time.Millisecond
	// ownResponseAfter is how long the cluster gets when the sidecar could respond by itself.
	ownResponseAfter = 2 * time.Second
	metadataTimeout  = 8 * time.Second
	// firstContactWait is how long a request is held for a cluster that was never seen.
	firstContactWait = 30 * time.Second
	firstContactPoll = 20 * time.Millisecond
)

var (
	errNeverSeen = errors.New("the cluster has never responded, so nothing is known of it: check upstream.brokers")
	errSlow      = errors.New("the cluster is slow to respond")
)

// metadataStep responds to Metadata from the cluster or, in an outage, from memory, so that producers go on sending.
type metadataStep struct {
	policies   *policy.Holder
	subscribed *subscriptionStep
}

func (metadataStep) sees(api kmsg.Key) bool { return api == kmsg.Metadata }

func (s metadataStep) handle(r request) (kmsg.Response, error) {
	c := r.conn
	decoded, err := r.decode()
	if err != nil {
		return nil, err
	}
	if err := c.awaitCluster(); err != nil {
		return nil, err
	}
	req := decoded.(*kmsg.MetadataRequest)
	// The cluster is asked at its newest version, where these two are spelt differently.
	if r.Version < 1 && len(req.Topics) == 0 {
		req.Topics = nil
	}
	if r.Version < 4 {
		req.AllowAutoTopicCreation = true
	}

	c.createNoOwedTopic(r.context(), req)

	policies, client := s.policies.Load(), r.client()
	view := metadataView{cluster: c.cluster, ridesOut: func(topic string) bool {
		rule := policies.Decide(client, topic)
		return rule != nil && rule.For(policy.StateOf(client.ID, topic, c.cluster.KnownCompacted(topic))).RidesOutOutage()
	}}
	start, shared := time.Now(), view.sharesResponse(r.Version, req)
	// In a known outage, a topic that was never seen must not keep the others of its response waiting.
	resp, err := c.askMetadata(r.context(), req, view.remembers(req) || shared && c.cluster.Health() != nil)
	degraded := err != nil
	if degraded {
		resp = view.recall(req, c.cluster.Health() != nil)
	}
	c.showOwed(req, resp, view.ridesOut)
	mended := view.keepLeaders(resp, view.ridesOut)
	if shared {
		mended = view.keepLeaders(resp, s.subscribed.has) || mended
		mended = view.hideErrors(resp, degraded) || mended
	}
	if degraded && !shared && c.endsRefresh(r.Version) {
		view.keepLeaders(resp, func(string) bool { return true })
	}
	if mended || degraded {
		c.server.metrics.ownResponses.WithLabelValues("metadata").Inc()
		if err := c.pause(outagePace - time.Since(start)); err != nil {
			return nil, err
		}
	}
	return resp, nil
}

// askMetadata gives up early if the memory would do instead.
func (c *conn) askMetadata(ctx context.Context, req *kmsg.MetadataRequest, remembered bool) (*kmsg.MetadataResponse, error) {
	if remembered && c.cluster.Health() != nil {
		c.cluster.Refresh()
		if err := c.pause(outagePace); err != nil {
			return nil, err
		}
		if err := c.cluster.Health(); err != nil {
			return nil, err
		}
	}
	type outcome struct {
		resp *kmsg.MetadataResponse
		err  error
	}
	done := make(chan outcome, 1)
	asked, cluster := *req, c.cluster
	// The request outlives a wait that is cut short, so that a slow cluster is still learnt from.
	go func() {
		ctx, cancel := context.WithTimeout(ctx, metadataTimeout)
		defer cancel()
		resp, err := cluster.Metadata(ctx, &asked)
		done <- outcome{resp, err}
	}()
	var patience <-chan time.Time
	if remembered {
		patience = time.After(ownResponseAfter)
	}
	select {
	case o := <-done:
		return o.resp, o.err
	case <-patience:
		return nil, errSlow
	}
}

// awaitCluster holds a request until the sidecar knows something of the cluster.
func (c *conn) awaitCluster() error {
	// Where the cluster lists its brokers only to clients' own credentials, the first client has to get that far.
	needsBrokers := c.admitted != nil || !c.server.opts.Principals.PerPrincipal()
	for start := time.Now(); c.knownCluster().Versions() == nil || needsBrokers && len(c.knownCluster().Brokers()) == 0; c.follow() {
		c.cluster.Refresh()
		if time.Since(start) > firstContactWait {
			return fault{"no_cluster", errors.Join(errNeverSeen, c.cluster.Health())}
		}
		if err := c.pause(firstContactPoll); err != nil {
			return err
		}
		if c.clientGone() {
			return errClientGone
		}
	}
	return nil
}
