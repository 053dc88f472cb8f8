package poison

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/policy"
)

const (
	// maxHold bounds how long a response is kept back, whatever wait the client allows. Its commit may be queued behind it.
	maxHold = 5 * time.Second
	// maxResponse bounds the records that are asked for, since the response is held whole until the client has read it.
	// A broker still sends a first batch that is larger.
	maxResponse = 1 << 20
)

// partitionFetch is one partition of a Fetch that a watched group is behind.
type partitionFetch struct {
	group       *watched
	partition   *partition
	from        int64
	lastTurn    time.Time
	failedAlone bool

	response *kmsg.FetchResponseTopicPartition
	served   served
}

// Fetch changes req, has send take it to the broker, and edits the response. It may hold that back for the wait that req allows.
func (w View) Fetch(ctx context.Context, client policy.Client, req *kmsg.FetchRequest, send func() (kmsg.Response, error)) (kmsg.Response, error) {
	// In a fetch session a request leaves out the offsets that have not changed, so these clients get none.
	if req.Version >= 7 && req.SessionEpoch > 0 {
		return &kmsg.FetchResponse{ErrorCode: kerr.FetchSessionIDNotFound.Code}, nil
	}
	req.SessionEpoch = -1
	hold := time.NewTimer(min(time.Duration(req.MaxWaitMillis)*time.Millisecond, maxHold))
	defer hold.Stop()
	byPlace := w.watchedPartitions(client, req)
	req.MaxBytes = min(req.MaxBytes, maxResponse+putFailedFirst(req, byPlace))
	response, err := send()
	if err != nil {
		return nil, err
	}
	resp := response.(*kmsg.FetchResponse)

	var fetches []*partitionFetch
	for _, t := range resp.Topics {
		for i, p := range t.Partitions {
			if f := byPlace[place{t.Topic, t.TopicID, p.Partition}]; f != nil && p.ErrorCode == 0 && len(p.RecordBatches) > 0 {
				f.response, f.served = &t.Partitions[i], served{p.RecordBatches, p.AbortedTransactions}
				fetches = append(fetches, f)
			}
		}
	}
	slices.SortStableFunc(fetches, func(a, b *partitionFetch) int { return a.lastTurn.Compare(b.lastTurn) }) // suspects take turns
	for {
		// An empty response would only bring the client back at once, so it waits here for the commit.
		moved := w.edit(ctx, client, fetches)
		if moved == nil || hasNews(resp) {
			return resp, nil
		}
		select {
		case <-moved:
		case <-hold.C:
			return resp, nil
		case <-ctx.Done():
			return resp, nil
		}
	}
}

func hasNews(resp *kmsg.FetchResponse) bool {
	return slices.ContainsFunc(resp.Topics, func(t kmsg.FetchResponseTopic) bool {
		return slices.ContainsFunc(t.Partitions, func(p kmsg.FetchResponseTopicPartition) bool { return p.ErrorCode != 0 || len(p.RecordBatches) > 0 })
	})
}

// watchedPartitions finds the partitions of a request that are watched.
func (w View) watchedPartitions(client policy.Client, req *kmsg.FetchRequest) map[place]*partitionFetch {
	fetches := map[place]*partitionFetch{}
	for _, asked := range req.Topics {
		t := w.topic(asked.Topic, asked.TopicID)
		rule := w.consumerRule(client, t)
		if rule == nil {
			continue
		}
		g := w.reader(client, t.Name, rule)
		if g == nil {
			continue
		}
		g.mu.Lock()
		for _, each := range asked.Partitions {
			if each.Partition >= 0 && int(each.Partition) < len(t.Partitions) {
				p := g.partition(store.Partition{Topic: t.Name, Index: each.Partition}, scopeOf(t))
				p.rule, p.asked = rule, time.Now()
				fetches[place{asked.Topic, asked.TopicID, each.Partition}] = &partitionFetch{
					group: g, partition: p, from: each.FetchOffset, lastTurn: p.lastTurn, failedAlone: p.Alone && p.Deliveries > 0,
				}
			}
		}
		g.mu.Unlock()
	}
	return fetches
}

// reader returns the watched group that a client fetches a topic for, unless it could be for another.
func (w *Watcher) reader(client policy.Client, topic string, rule *policy.Rule) *watched {
	w.mu.Lock()
	defer w.mu.Unlock()
	groups := w.roster.readers(client, topic)
	switch {
	case !slices.ContainsFunc(groups, rule.Consumer.Watches), time.Since(w.roster.overflowed) < membershipLife:
		return nil
	case len(groups) > 1:
		w.metrics.ambiguous.Inc()
		w.log.Warn("not watching for poison records: several groups share a client ID, so their fetches cannot be told apart; give each group its own client.id",
			"client", client.ID, "topic", topic, "groups", groups[:min(len(groups), 5)])
		return nil
	}
	return w.groups[groups[0]]
}

// putFailedFirst keeps the partition that the others wait for from being crowded out of a full response.
// It returns the room that this partition may take, which must not be the others': its records are mostly withheld.
func putFailedFirst(req *kmsg.FetchRequest, fetches map[place]*partitionFetch) (room int32) {
	for i, t := range req.Topics {
		for j, p := range t.Partitions {
			if f := fetches[place{t.Topic, t.TopicID, p.Partition}]; f != nil && f.failedAlone {
				p.PartitionMaxBytes = min(p.PartitionMaxBytes, maxResponse)
				t.Partitions[j] = t.Partitions[0]
				t.Partitions[0] = p
				req.Topics[0], req.Topics[i] = t, req.Topics[0]
				return maxResponse
			}
		}
	}
	return 0
}

// edit sets each partition's records. If it withheld any, it returns a channel that closes when that may change.
func (w *Watcher) edit(ctx context.Context, client policy.Client, fetches []*partitionFetch) (moved <-chan struct{}) {
	byGroup := map[*watched][]*partitionFetch{}
	for _, f := range fetches {
		byGroup[f.group] = append(byGroup[f.group], f)
	}
	for g, fetches := range byGroup {
		g.mu.Lock()
		for _, f := range fetches {
			records, err := w.serve(ctx, client, f)
			if err != nil {
				records = f.served.bytes
				w.log.Warn("cannot look inside a batch, which is served as it is", "group", g.name, "topic", f.partition.Topic, "partition", f.partition.Index, "offset", f.from, "error", err)
			}
			f.response.RecordBatches = records
			if len(records) == 0 {
				moved = g.moved
			}
		}
		w.save(ctx, g) // before the records leave, since the sidecar may go down with the consumer
		g.mu.Unlock()
	}
	return moved
}

// serve returns the records that the client gets. The group's lock is held.
func (w *Watcher) serve(ctx context.Context, client policy.Client, f *partitionFetch) ([]byte, error) {
	g, p := f.group, f.partition
	for g.concerned(p) {
		first, err := f.served.first(f.from, p.SetAside)
		if err != nil {
			return nil, err
		}
		if first == nil {
			break
		}
		switch g.decide(time.Now(), p, offer{client, f.from, f.response.LogStartOffset, first.offset, f.served.end()}) {
		case serveAll:
			return f.served.without(p.SetAside)
		case serveFirst:
			return served{bytes: f.served.upTo(first)}.without(p.SetAside)
		case withhold:
			return []byte{}, nil
		case deadLetterFirst:
			if err := w.deadLetterSuspect(ctx, client, g, p, first); err != nil {
				w.log.Error("cannot store a poison record, so it is served again", "group", g.name, "topic", p.Topic, "partition", p.Index, "offset", first.offset, "error", err)
				p.Deliveries = p.limit() - 1
			}
			g.wake()
		}
	}
	return f.served.without(p.SetAside)
}
