package poison

import (
	"cmp"
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/policy"
)

// defaultLockDuration is Kafka's, for a version of ShareFetch that does not tell it.
const defaultLockDuration = 30 * time.Second

// shareCall is a ShareFetch or a ShareAcknowledge of a group that a rule names.
type shareCall struct {
	View
	client        policy.Client
	group, member string
	// sent has the request's acknowledgements.
	sent map[place][]sentAcknowledgement
}

// ShareMemberOf returns the group and the member of a ShareFetch or a ShareAcknowledge.
func ShareMemberOf(req kmsg.Request) (group, member string) {
	var g, m *string
	switch req := req.(type) {
	case *kmsg.ShareFetchRequest:
		g, m = req.GroupID, req.MemberID
	case *kmsg.ShareAcknowledgeRequest:
		g, m = req.GroupID, req.MemberID
	}
	if g == nil || m == nil {
		return "", ""
	}
	return *g, *m
}

// WatchesShareGroup reports whether any rule names the group of a ShareFetch or a ShareAcknowledge. Its topics do not
// tell, since a session leaves them out.
func (w *Watcher) WatchesShareGroup(req kmsg.Request) bool {
	group, _ := ShareMemberOf(req)
	return group != "" && w.Policies.Load().FirstRule(func(r *policy.Rule) bool { return r.Consumer.Watches(group) }) != nil
}

// Share changes a ShareFetch or a ShareAcknowledge, has send take it to the broker, and keeps the copies that either calls for.
// It changes no acknowledgement, and nothing in the response.
func (w View) Share(ctx context.Context, client policy.Client, req kmsg.Request, send func() (kmsg.Response, error)) (kmsg.Response, error) {
	c := &shareCall{View: w, client: client, sent: map[place][]sentAcknowledgement{}}
	c.group, c.member = ShareMemberOf(req)
	switch req := req.(type) {
	case *kmsg.ShareFetchRequest:
		req.MaxBytes = min(req.MaxBytes, maxResponse)
		req.MinBytes = min(req.MinBytes, maxResponse)
		req.MaxWaitMillis = min(req.MaxWaitMillis, int32(maxHold.Milliseconds()))
		for _, t := range req.Topics {
			for _, p := range t.Partitions {
				for _, b := range p.AcknowledgementBatches {
					c.acknowledging(place{id: t.TopicID, index: p.Partition}, b.FirstOffset, b.LastOffset, b.AcknowledgeTypes)
				}
			}
		}
	case *kmsg.ShareAcknowledgeRequest:
		for _, t := range req.Topics {
			for _, p := range t.Partitions {
				for _, b := range p.AcknowledgementBatches {
					c.acknowledging(place{id: t.TopicID, index: p.Partition}, b.FirstOffset, b.LastOffset, b.AcknowledgeTypes)
				}
			}
		}
	}
	c.saveAcknowledged(ctx)
	resp, err := send()
	if err != nil {
		return nil, err
	}
	switch resp := resp.(type) {
	case *kmsg.ShareFetchResponse:
		c.fetched(ctx, resp)
	case *kmsg.ShareAcknowledgeResponse:
		codes := map[place]int16{}
		for _, t := range resp.Topics {
			for _, p := range t.Partitions {
				codes[place{id: t.TopicID, index: p.Partition}] = p.ErrorCode
			}
		}
		c.acknowledged(ctx, resp.ErrorCode, codes)
	}
	return resp, nil
}

func (c *shareCall) holderIn(t *upstream.Topic, index int32) holder {
	return holder{sharePartition{c.group, store.Partition{Topic: t.Name, Index: index}, scopeOf(t)}, c.client, c.member}
}

// runsOf splits a batch of acknowledgements by type. One that the broker will refuse as malformed has none.
func runsOf(first, last int64, kinds []int8) (runs []acknowledgement) {
	switch {
	case first < 0 || last < first:
		return nil
	case len(kinds) == 1:
		return []acknowledgement{{first, last, kinds[0]}}
	case int64(len(kinds))-1 != last-first:
		return nil
	}
	for i, kind := range kinds {
		if i > 0 && kind == kinds[i-1] {
			runs[len(runs)-1].last++
			continue
		}
		runs = append(runs, acknowledgement{first + int64(i), first + int64(i), kind})
	}
	return runs
}

func (c *shareCall) acknowledging(at place, first, last int64, kinds []int8) {
	t := c.topic("", at.id)
	if t == nil {
		return
	}
	h, now := c.holderIn(t, at.index), time.Now()
	c.shares.mu.Lock()
	defer c.shares.mu.Unlock()
	for _, a := range runsOf(first, last, kinds) {
		c.sent[at] = append(c.sent[at], c.shares.acknowledging(now, h, a)...)
	}
}

// saveAcknowledged waits for the store to have what the request's acknowledgements have changed.
func (c *shareCall) saveAcknowledged(ctx context.Context) {
	var copies []*recordCopy
	var lockDuration time.Duration
	for _, sent := range c.sent {
		for _, s := range sent {
			copies, lockDuration = append(copies, s.copies...), s.lock.duration
		}
	}
	c.saveCopies(ctx, copies, lockDuration)
}

func (c *shareCall) acknowledged(ctx context.Context, requestCode int16, codes map[place]int16) {
	if len(c.sent) == 0 {
		return
	}
	anyRefused := false
	c.shares.mu.Lock()
	for at, sent := range c.sent {
		code := cmp.Or(requestCode, codes[at])
		anyRefused = anyRefused || code != 0
		for _, s := range sent {
			c.shares.acknowledged(time.Now(), s, code)
		}
	}
	c.shares.mu.Unlock()
	if anyRefused {
		c.saveAcknowledged(ctx)
	} else {
		c.shares.wake() // the store has all that matters, so nobody waits
	}
}

func (c *shareCall) fetched(ctx context.Context, resp *kmsg.ShareFetchResponse) {
	codes := map[place]int16{}
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			codes[place{id: t.TopicID, index: p.Partition}] = p.AcknowledgeErrorCode
		}
	}
	c.acknowledged(ctx, resp.ErrorCode, codes)

	lockDuration := time.Duration(resp.AcquisitionLockTimeoutMillis) * time.Millisecond
	if lockDuration <= 0 {
		lockDuration = defaultLockDuration
	}
	var copies []*recordCopy
	for _, t := range resp.Topics {
		for i, p := range t.Partitions {
			if len(p.AcquiredRecords) > 0 {
				copies = append(copies, c.acquired(ctx, t.TopicID, &t.Partitions[i], lockDuration)...)
			}
		}
	}
	c.saveCopies(ctx, copies, lockDuration)
}

// acquired notes a partition's locks, and returns the copies of the records that are on their last delivery.
func (c *shareCall) acquired(ctx context.Context, id [16]byte, p *kmsg.ShareFetchResponseTopicPartition, lockDuration time.Duration) (copies []*recordCopy) {
	t := c.topic("", id)
	if t == nil { // a client may outlive the sidecar that told it of the topic
		ctx, cancel := context.WithTimeout(ctx, rightTimeout)
		defer cancel()
		_, _ = c.Principals.For(c.client.Principal).Resolve(ctx, "", id) // if it fails, no rule is known to apply
		t = c.topic("", id)
	}
	rule := c.consumerRule(c.client, t)
	if rule == nil || !rule.Consumer.Watches(c.group) {
		return nil
	}
	h := c.holderIn(t, p.Partition)
	for _, r := range p.AcquiredRecords {
		l := lock{first: r.FirstOffset, last: r.LastOffset, count: r.DeliveryCount, duration: lockDuration}
		l.final = l.count >= minDeliveryLimit && int(l.count) >= c.deliveryLimit(ctx, c.client, c.group, rule)
		if !keepsPoison(rule) {
			c.alertOfLastDelivery(ctx, h, l, rule)
			continue
		}
		c.shares.mu.Lock()
		copies = append(copies, c.shares.acquired(time.Now(), h, l)...)
		c.shares.mu.Unlock()
	}
	if len(copies) > 0 {
		c.takeRecords(copies, served{bytes: p.Records})
	}
	return copies
}

func keepsPoison(rule *policy.Rule) bool {
	return rule.Mode == policy.Enforce && rule.Consumer != nil && rule.Consumer.OnPoison == policy.DeadLetter
}

// SetsTimers reports whether a rule may put delayed entries in the store.
func SetsTimers(set *policy.Set) bool { return set.Retries() || set.FirstRule(keepsPoison) != nil }
