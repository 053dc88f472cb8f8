package upstream

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/internal/kafka/auth"
)

const (
	refreshPause    = 100 * time.Millisecond // between refreshes, however many are asked for
	outagePause     = time.Second            // the longest between attempts to ask a lost cluster
	refreshInterval = 30 * time.Second       // topics being written to
	surveyInterval  = 5 * time.Minute        // all topics
	calmAfter       = 5 * time.Second
	// secondOpinionAfter refreshes without calm, another broker is asked.
	secondOpinionAfter = 5
	refreshTimeout     = 15 * time.Second
)

var errNoBrokers = errors.New("the cluster lists no brokers")

// Refresh asks for fresh metadata soon. It never waits.
func (c *Cluster) Refresh() { signal(c.refreshWanted) }

// Metadata asks the cluster, at the highest version that both sides know, and
// remembers the response. Nil topics mean all of them.
func (c *Cluster) Metadata(ctx context.Context, req *kmsg.MetadataRequest) (*kmsg.MetadataResponse, error) {
	if err := c.MissingCredential(); err != nil && c.isRoot() {
		return nil, err
	}
	var before []*Topic
	if req.Topics == nil {
		before = c.seenByNoPrincipal(c.Topics())
	}
	req, hideRights := c.askingForRights(req)
	var resp *kmsg.MetadataResponse
	err := c.onAnyBroker(ctx, func(s *sharedConn) error {
		var asked kmsg.Request = req
		if req.IncludeClusterAuthorizedOperations {
			asked = metadataUpTo10{req}
		}
		response, err := s.request(ctx, asked, anyTimeout)
		if err != nil {
			return err
		}
		resp = response.(*kmsg.MetadataResponse)
		if resp.ErrorCode != 0 {
			return fmt.Errorf("the broker refused Metadata with error %d", resp.ErrorCode)
		}
		if len(resp.Brokers) == 0 {
			return errNoBrokers
		}
		return c.learn(s.conn.target.addr, resp, before)
	})
	// A caller that gave up early says nothing about the cluster.
	if err != nil && ctx.Err() != nil {
		c.Refresh()
		return nil, err
	}
	c.setHealth(err)
	if err != nil {
		return nil, err
	}
	c.readNewSettings(ctx, resp)
	hideRights(resp)
	return resp, nil
}

// metadataUpTo10 stops at the last version that reports operations on the cluster.
type metadataUpTo10 struct{ *kmsg.MetadataRequest }

func (metadataUpTo10) MaxVersion() int16 { return 10 }

// Resolve asks the cluster for a topic, by name or, if name is empty, by ID. It
// creates none. If the cluster refuses, the error is a *kerr.Error.
func (c *Cluster) Resolve(ctx context.Context, name string, id [16]byte) (*Topic, error) {
	req := kmsg.NewPtrMetadataRequest()
	req.AllowAutoTopicCreation = false
	req.Topics = []kmsg.MetadataRequestTopic{{TopicID: id}}
	if name != "" {
		req.Topics[0] = kmsg.MetadataRequestTopic{Topic: &name}
	}
	resp, err := c.Metadata(ctx, req)
	if err != nil {
		return nil, err
	}
	for _, t := range resp.Topics {
		if err := kerr.ErrorForCode(t.ErrorCode); err != nil {
			return nil, err
		}
		if t.Topic == nil {
			continue
		}
		if topic, ok := c.Topic(*t.Topic); ok {
			return topic, nil
		}
	}
	return nil, kerr.LeaderNotAvailable
}

// keepFresh follows the topics being written to closely, and all others loosely,
// so that a service can begin to use any existing topic during an outage.
func (c *Cluster) keepFresh() {
	var surveyed time.Time
	troubled := 0 // refreshes in a row that somebody was waiting for
	backoff := refreshPause
	for {
		req := kmsg.NewPtrMetadataRequest()
		req.AllowAutoTopicCreation = false
		survey := time.Since(surveyed) > surveyInterval
		if !survey {
			req.Topics = c.router.activeTopics()
		}
		ctx, cancel := context.WithTimeout(c.router.forWriters(c.ctx), refreshTimeout)
		_, err := c.Metadata(ctx, req)
		cancel()
		next := refreshInterval
		switch {
		case c.ctx.Err() != nil:
			return
		case err != nil:
			c.setHealth(err)
			surveyed = time.Time{}
			next, backoff = backoff, min(2*backoff, outagePause)
		case survey:
			surveyed, backoff = time.Now(), refreshPause
			if len(c.opts.Seeds) > 1 && c.isRoot() {
				c.workers.Go(func() { c.CheckSeeds(c.ctx) })
			}
		}
		c.suspectLastLeaders()
		c.pool.expire()
		c.router.expire()
		pause := refreshPause
		if auth.Refused(err) && c.MissingCredential() == nil {
			pause = next // asking more often would only fill the brokers' logs
		}
		resting := time.Now()
		if !sleep(c.ctx, pause, nil) || !sleep(c.ctx, next-pause, c.refreshWanted) {
			return
		}
		troubled++
		if time.Since(resting) > calmAfter {
			troubled = 0
		} else if troubled%secondOpinionAfter == 0 {
			// A broker that is cut off from its cluster would repeat old news for ever.
			if others := c.candidates()[1:]; len(others) > 0 {
				c.lastGood.Store(&others[rand.IntN(len(others))])
			}
		}
	}
}

// sleep waits for d or for wake, and reports whether ctx is still alive.
func sleep(ctx context.Context, d time.Duration, wake <-chan struct{}) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-wake:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
