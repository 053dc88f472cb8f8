package standby

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/weirmq/weir/internal/kafka/upstream"
)

const (
	askedAtOnce = 64
	// endsPatience is how long a decision waits for ends that it can do without.
	endsPatience = 2 * time.Second
)

// findEnds sets Ends. Under SameOffsets it needs them all, and leaves no group beyond them.
func (d *Decision) findEnds(ctx context.Context, cluster *upstream.Cluster) (err error) {
	if !d.SameOffsets {
		ctx, cancel := context.WithTimeout(ctx, endsPatience)
		defer cancel()
		d.Ends, _ = targetEnds(ctx, cluster) // one partition without a leader must not keep a fleet on a lost cluster
		return nil
	}
	d.Ends, err = targetEnds(ctx, cluster)
	if err != nil {
		return err
	}
	return rewindGroups(ctx, cluster, d.Ends)
}

// targetEnds returns where each partition of a cluster ends. With an error, some are -1.
func targetEnds(ctx context.Context, cluster *upstream.Cluster) (map[string][]int64, error) {
	if _, err := cluster.Metadata(ctx, &kmsg.MetadataRequest{}); err != nil {
		return nil, err
	}
	ends := map[string][]int64{}
	var listing errgroup.Group
	listing.SetLimit(askedAtOnce)
	for _, t := range cluster.Topics() {
		if t.Internal || strings.HasPrefix(t.Name, DecisionsTopic) {
			continue
		}
		byPartition := make([]int64, len(t.Partitions))
		ends[t.Name] = byPartition
		for i := range byPartition {
			listing.Go(func() (err error) {
				byPartition[i], err = cluster.ListOffset(ctx, t, int32(i), latestOffset)
				if err != nil {
					byPartition[i] = -1
					return fmt.Errorf("partition %d of %s: %w", i, t.Name, err)
				}
				return nil
			})
		}
	}
	return ends, listing.Wait()
}

// rewindGroups moves back the groups whose commits the mirror has copied without the records before them. Otherwise
// they would skip what Weir writes in those records' place. A group with members is reading this cluster, and refuses.
func rewindGroups(ctx context.Context, cluster *upstream.Cluster, ends map[string][]int64) error {
	for _, broker := range cluster.Brokers() {
		if !broker.Live {
			continue
		}
		resp, err := cluster.Request(ctx, broker.ID, kmsg.NewPtrListGroupsRequest())
		if err == nil {
			err = kerr.ErrorForCode(resp.(*kmsg.ListGroupsResponse).ErrorCode)
		}
		if err != nil {
			return fmt.Errorf("the groups of broker %d: %w", broker.ID, err)
		}
		var rewinding errgroup.Group
		rewinding.SetLimit(askedAtOnce)
		for _, g := range resp.(*kmsg.ListGroupsResponse).Groups {
			if g.ProtocolType == "" || g.ProtocolType == "consumer" || g.ProtocolType == "streams" {
				rewinding.Go(func() error { return rewindGroup(ctx, cluster, g.Group, ends) })
			}
		}
		if err := rewinding.Wait(); err != nil {
			return err
		}
	}
	return nil
}

func rewindGroup(ctx context.Context, cluster *upstream.Cluster, group string, ends map[string][]int64) error {
	offsets, err := cluster.GroupOffsets(ctx, group)
	if err != nil {
		return fmt.Errorf("the offsets of group %q: %w", group, err)
	}
	req := kmsg.NewPtrOffsetCommitRequest()
	req.Group = group
	for _, o := range offsets {
		t, ok := cluster.Topic(o.Topic)
		if !ok {
			t, ok = cluster.TopicByID(o.TopicID)
		}
		if !ok || int(o.Partition) >= len(ends[t.Name]) || o.Offset <= ends[t.Name][o.Partition] {
			continue
		}
		p := kmsg.NewOffsetCommitRequestTopicPartition()
		p.Partition, p.Offset = o.Partition, ends[t.Name][o.Partition]
		req.Topics = append(req.Topics, kmsg.OffsetCommitRequestTopic{Topic: t.Name, TopicID: t.ID, Partitions: []kmsg.OffsetCommitRequestTopicPartition{p}})
	}
	if len(req.Topics) == 0 {
		return nil
	}
	resp, err := cluster.RequestCoordinator(ctx, group, req)
	if err == nil {
		err = firstRefusal(resp.(*kmsg.OffsetCommitResponse))
	}
	if err != nil && !errors.Is(err, kerr.UnknownMemberID) {
		return fmt.Errorf("group %q is ahead of its records, and cannot be moved back: %w", group, err)
	}
	return nil
}

func firstRefusal(resp *kmsg.OffsetCommitResponse) error {
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			if p.ErrorCode != 0 {
				return kerr.ErrorForCode(p.ErrorCode)
			}
		}
	}
	return nil
}
