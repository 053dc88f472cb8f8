package upstream

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// FindCoordinator's key types.
const (
	groupCoordinator       = 0
	transactionCoordinator = 1
)

// RequestCoordinator sends req to a group's coordinator. The response's error codes are the caller's to check.
func (c *Cluster) RequestCoordinator(ctx context.Context, group string, req kmsg.Request) (kmsg.Response, error) {
	return c.requestCoordinator(ctx, groupCoordinator, group, req)
}

// RequestTransactionCoordinator is RequestCoordinator for a transactional ID.
func (c *Cluster) RequestTransactionCoordinator(ctx context.Context, id string, req kmsg.Request) (kmsg.Response, error) {
	return c.requestCoordinator(ctx, transactionCoordinator, id, req)
}

func (c *Cluster) requestCoordinator(ctx context.Context, keyType int8, key string, req kmsg.Request) (kmsg.Response, error) {
	resp, err := c.Request(ctx, AnyBroker, &kmsg.FindCoordinatorRequest{CoordinatorType: keyType, CoordinatorKey: key, CoordinatorKeys: []string{key}})
	if err != nil {
		return nil, err
	}
	found := resp.(*kmsg.FindCoordinatorResponse)
	broker, code := found.NodeID, found.ErrorCode
	if len(found.Coordinators) > 0 {
		broker, code = found.Coordinators[0].NodeID, found.Coordinators[0].ErrorCode
	}
	if err := kerr.ErrorForCode(code); err != nil {
		return nil, err
	}
	return c.Request(ctx, broker, req)
}

// GroupOffset is a group's committed offset in a partition. A response names the topic in one of the two ways.
type GroupOffset struct {
	Topic     string
	TopicID   [16]byte
	Partition int32
	Offset    int64
}

// GroupOffsets returns all that a group has committed, which is nothing if the cluster does not know it.
func (c *Cluster) GroupOffsets(ctx context.Context, group string) (offsets []GroupOffset, err error) {
	asked := kmsg.NewOffsetFetchRequestGroup()
	asked.Group = group
	resp, err := c.RequestCoordinator(ctx, group, &kmsg.OffsetFetchRequest{Group: group, Groups: []kmsg.OffsetFetchRequestGroup{asked}})
	if err != nil {
		return nil, err
	}
	fetched := resp.(*kmsg.OffsetFetchResponse)
	code := fetched.ErrorCode
	for _, t := range fetched.Topics {
		for _, p := range t.Partitions {
			if p.ErrorCode == 0 && p.Offset >= 0 {
				offsets = append(offsets, GroupOffset{Topic: t.Topic, Partition: p.Partition, Offset: p.Offset})
			}
		}
	}
	for _, g := range fetched.Groups {
		code = g.ErrorCode
		for _, t := range g.Topics {
			for _, p := range t.Partitions {
				if p.ErrorCode == 0 && p.Offset >= 0 {
					offsets = append(offsets, GroupOffset{t.Topic, t.TopicID, p.Partition, p.Offset})
				}
			}
		}
	}
	if code == kerr.GroupIDNotFound.Code {
		return nil, nil
	}
	return offsets, kerr.ErrorForCode(code)
}
