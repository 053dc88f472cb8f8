package upstream

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// slowSeedWait is how long a first contact waits for the other seeds once one has responded.
const slowSeedWait = 2 * time.Second

// ErrSeedsDisagree says that a sidecar which knows no cluster yet cannot tell which one is meant.
var ErrSeedsDisagree = errors.New("upstream.brokers leads to more than one cluster")

// SeedsDisagreeRemedy says what to do about ErrSeedsDisagree.
const SeedsDisagreeRemedy = "remove the wrong addresses, or set upstream.cluster_id to the right cluster's ID"

func (c *Cluster) knowsNoCluster() bool { return c.ID() == "" && len(c.Brokers()) == 0 }

func (c *Cluster) distinctSeeds() []string {
	return slices.Compact(slices.Sorted(slices.Values(c.opts.Seeds)))
}

// firstContact chooses the cluster if none is known yet. It asks every seed, since the
// choice is for good, and the fastest address may be the one that is wrong.
func (c *Cluster) firstContact(ctx context.Context) error {
	if len(c.opts.Seeds) == 1 || !c.knowsNoCluster() {
		return nil
	}
	select {
	case c.identity.contacting <- struct{}{}:
		defer func() { <-c.identity.contacting }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if !c.knowsNoCluster() {
		return nil
	}
	responses, failure := c.askSeeds(ctx)
	if ctx.Err() != nil || len(responses) == 0 {
		return mostTelling(failure, ctx.Err())
	}
	// Earlier rounds count too: a disagreement does not end because one side has gone down.
	lastResponded := c.respondingSeeds()
	id, err := chooseCluster(lastResponded, len(c.distinctSeeds()))
	if err != nil {
		return err
	}
	i := slices.IndexFunc(responses, func(r seedResponse) bool { return clusterIDOf(r.metadata) == id })
	if i < 0 {
		return fmt.Errorf("no address of %s responds: %w", nameCluster(id), failure)
	}
	for _, seed := range lastResponded {
		if seed.ClusterID != id {
			c.noisy.Error(otherClusterMessage, "error", &OtherClusterError{Addr: seed.Addr, Found: seed.ClusterID, Own: id, Section: c.opts.Section})
		}
	}
	return c.learn(responses[i].addr, responses[i].metadata, nil)
}

// chooseCluster returns the cluster that more than half of all seeds lead to, or else the only one that has responded.
func chooseCluster(lastResponded []Seed, seeds int) (string, error) {
	id, found := majority(lastResponded, seeds)
	if found {
		return id, nil
	}
	if !slices.ContainsFunc(lastResponded, func(s Seed) bool { return s.ClusterID != lastResponded[0].ClusterID }) {
		return lastResponded[0].ClusterID, nil
	}
	var list []string
	for _, seed := range lastResponded {
		list = append(list, seed.Addr+" belongs to "+nameCluster(seed.ClusterID))
	}
	return "", fmt.Errorf("%w (%s): %s", ErrSeedsDisagree, strings.Join(list, ", "), SeedsDisagreeRemedy)
}

func majority(lastResponded []Seed, seeds int) (clusterID string, found bool) {
	votes := map[string]int{}
	for _, seed := range lastResponded {
		votes[seed.ClusterID]++
		if 2*votes[seed.ClusterID] > seeds {
			return seed.ClusterID, true
		}
	}
	return "", false
}

type seedResponse struct {
	addr     string
	metadata *kmsg.MetadataResponse
	err      error
}

// askSeeds returns what the seeds say of themselves, and remembers only their cluster IDs. It ends early once most agree.
func (c *Cluster) askSeeds(ctx context.Context) (responses []seedResponse, failure error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	seeds := c.distinctSeeds()
	results := make(chan seedResponse, len(seeds))
	for _, addr := range seeds {
		go func() { results <- c.askSeed(ctx, addr) }()
	}
	for range seeds {
		result := <-results
		if result.err != nil {
			failure = mostTelling(failure, result.err)
			continue
		}
		if len(responses) == 0 {
			defer time.AfterFunc(slowSeedWait, cancel).Stop()
		}
		responses = append(responses, result)
		c.identity.mu.Lock()
		c.recordSeed(result.addr, clusterIDOf(result.metadata))
		c.identity.mu.Unlock()
		if id, found := majority(c.respondingSeeds(), len(seeds)); found && id == clusterIDOf(result.metadata) {
			cancel()
		}
	}
	return responses, failure
}

func (c *Cluster) askSeed(ctx context.Context, addr string) seedResponse {
	response := seedResponse{addr: addr}
	conn, err := c.dialChecked(ctx, target{AnyBroker, addr}, func(metadata *kmsg.MetadataResponse) error {
		if len(metadata.Brokers) == 0 {
			return errNoBrokers
		}
		response.metadata = metadata
		return nil
	})
	if err != nil {
		return seedResponse{err: err}
	}
	conn.Close()
	return response
}

// CheckSeeds asks each seed for its cluster, which must be known by now, so that OtherClusters
// shows a wrong address before an outage has the sidecar turn to it.
func (c *Cluster) CheckSeeds(ctx context.Context) {
	var dialling sync.WaitGroup
	for _, addr := range c.distinctSeeds() {
		dialling.Go(func() {
			if conn, err := c.dial(ctx, target{AnyBroker, addr}); err == nil {
				conn.Close()
			}
		})
	}
	dialling.Wait()
}
