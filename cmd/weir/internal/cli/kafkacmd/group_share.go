package kafkacmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
)

// Share groups keep start offsets where other groups commit offsets, under requests of their own.

const shareGroupType = "share"

// isShareGroup takes any failure for a no: the cluster may have no share groups, and other trouble shows in the next request.
func isShareGroup(ctx context.Context, admin *kadm.Client, name string) bool {
	_, err := describeShareGroup(ctx, admin, name)
	return err == nil || errors.Is(err, kerr.TopicAuthorizationFailed)
}

func describeShareGroup(ctx context.Context, admin *kadm.Client, name string) (*describedGroup, error) {
	groups, err := admin.DescribeShareGroups(ctx, name)
	share := groups[name]
	if err := cmp.Or(err, share.Err); err != nil {
		return nil, err
	}
	group := &describedGroup{
		listedGroup: listedGroup{name, shareGroupType, share.GroupState, share.Coordinator.NodeID},
		Assignor:    share.Assignor, Members: []groupMember{}, Partitions: []groupPartition{},
	}
	for _, m := range share.Members {
		group.Members = append(group.Members, groupMember{ID: m.MemberID, ClientID: m.ClientID, Host: m.ClientHost, assigned: m.Assignment})
	}
	return group, nil
}

// groupOffsets reads and changes the offsets of a group of any type.
type groupOffsets struct {
	admin *kadm.Client
	group string
	share bool
}

// read also returns a share group's lags, which leave out the records that are done out of turn.
func (g groupOffsets) read(ctx context.Context) (kadm.OffsetResponses, kadm.ShareOffsets, error) {
	if !g.share {
		committed, err := g.admin.FetchOffsets(ctx, g.group)
		return committed, nil, cmp.Or(err, committed.Error())
	}
	groups, err := g.admin.DescribeShareGroupOffsets(ctx, g.group)
	described, starts := groups[g.group], kadm.OffsetResponses{}
	described.Offsets.Each(func(o kadm.ShareOffset) {
		starts.Add(kadm.OffsetResponse{Offset: kadm.Offset{Topic: o.Topic, Partition: o.Partition, At: o.StartOffset}})
	})
	return starts, described.Offsets, cmp.Or(err, described.Err, described.Offsets.Error())
}

func (g groupOffsets) set(ctx context.Context, offsets kadm.Offsets) error {
	if !g.share {
		return g.admin.CommitAllOffsets(ctx, g.group, offsets)
	}
	altered, err := g.admin.AlterShareGroupOffsets(ctx, g.group, offsets)
	return cmp.Or(err, altered.Error())
}

func deleteShareGroupOffsets(ctx context.Context, admin *kadm.Client, group string, topics []string) error {
	deleted, err := admin.DeleteShareGroupOffsets(ctx, group, topics...)
	for topic, failure := range deleted {
		if errors.Is(failure, kerr.UnknownTopicOrPartition) {
			return fmt.Errorf("it has no offsets of topic %q", topic)
		}
	}
	return cmp.Or(err, deleted.Error())
}
