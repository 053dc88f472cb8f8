package failover

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/internal/httpapi"
	"github.com/weirmq/weir/internal/kafka/upstream"
)

const (
	mendGroups = "have the mirror copy them (sync.group.offsets.enabled in MirrorMaker 2), or set them there with 'weir group reset'"
	// coordinatorPatience is for a cluster that makes its topic of offsets at the first question.
	coordinatorPatience = 3 * time.Second
)

// checkGroups only warns: a group without offsets is held, and loses nothing.
func (c *checker) checkGroups(ctx context.Context) {
	from := c.source
	if c.sourceErr != nil {
		from = c.target
	}
	types, err := listGroups(ctx, from)
	groups := slices.Sorted(maps.Keys(types))
	c.checkGroupProtocols(groups, types)
	switch {
	case err != nil:
		c.add(httpapi.Warning, "group offsets", "the groups cannot be listed: "+err.Error(), "try again")
	case c.sourceErr != nil && len(groups) == 0:
		c.add(httpapi.Warning, "group offsets", "it has none, so every group would be held", mendGroups)
	case c.sourceErr != nil:
		c.add(httpapi.Fine, "group offsets", "it knows "+some(groups)+"; any other group would be held", "")
	default:
		lacking := nonEmpty(inParallel(groups, func(group string) string { return c.lackOf(ctx, group) }))
		if len(lacking) > 0 {
			c.add(httpapi.Warning, "group offsets", "these groups would be held: "+some(lacking), mendGroups)
			return
		}
		c.add(httpapi.Fine, "group offsets", "it lacks none, of "+countOf(len(groups), "group"), "")
	}
}

// lackOf says what a group would miss on the target, or is "".
func (c *checker) lackOf(ctx context.Context, group string) string {
	here, err := committedPartitions(ctx, c.source, group)
	if errors.Is(err, kerr.GroupAuthorizationFailed) {
		return "" // it is another's
	}
	here = slices.DeleteFunc(here, func(p partition) bool { return len(c.targetTopics[p.topic].Partitions) == 0 })
	var there []partition
	if err == nil && len(here) > 0 {
		there, err = committedPartitions(ctx, c.target, group)
	}
	if err != nil {
		return fmt.Sprintf("%s (%v)", group, err)
	}
	has := map[partition]bool{}
	for _, p := range there {
		has[p] = true
	}
	if lacks := slices.DeleteFunc(here, func(p partition) bool { return has[p] }); len(lacks) > 0 {
		return fmt.Sprintf("%s (no offset for %s of %s)", group, countOf(len(lacks), "partition"), lacks[0].topic)
	}
	return ""
}

// heartbeatOf has the API that each type of group needs, beyond what every cluster serves.
var heartbeatOf = map[string]kmsg.Key{"consumer": kmsg.ConsumerGroupHeartbeat, "streams": kmsg.StreamsGroupHeartbeat, "share": kmsg.ShareGroupHeartbeat}

// checkGroupProtocols finds the groups that could not join on the target.
func (c *checker) checkGroupProtocols(groups []string, types map[string]string) {
	var unserved []string
	for _, group := range groups {
		key, needed := heartbeatOf[strings.ToLower(types[group])]
		if needed && !slices.ContainsFunc(c.target.Versions().ApiKeys, func(api kmsg.ApiVersionsResponseApiKey) bool { return api.ApiKey == key.Int16() }) {
			unserved = append(unserved, fmt.Sprintf("%s (%s)", group, key.Name()))
		}
	}
	if len(unserved) > 0 {
		c.add(httpapi.Failure, "versions", "it lacks the protocol of these groups: "+some(unserved), "upgrade it, or move them to group.protocol=classic")
	}
}

// listGroups returns each group's type, by name.
func listGroups(ctx context.Context, cluster *upstream.Cluster) (map[string]string, error) {
	types := map[string]string{}
	for _, broker := range cluster.Brokers() {
		response, err := cluster.Request(ctx, broker.ID, kmsg.NewPtrListGroupsRequest())
		if err != nil {
			return nil, err
		}
		listed := response.(*kmsg.ListGroupsResponse)
		if err := kerr.ErrorForCode(listed.ErrorCode); err != nil {
			return nil, err
		}
		for _, group := range listed.Groups {
			types[group.Group] = group.GroupType
		}
	}
	return types, nil
}

func committedPartitions(ctx context.Context, cluster *upstream.Cluster, group string) (partitions []partition, err error) {
	offsets, err := cluster.GroupOffsets(ctx, group)
	for deadline := time.Now().Add(coordinatorPatience); kerr.IsRetriable(err) && time.Now().Before(deadline); {
		time.Sleep(pollInterval)
		offsets, err = cluster.GroupOffsets(ctx, group)
	}
	for _, offset := range offsets {
		if topic, known := cluster.TopicByID(offset.TopicID); known && offset.Topic == "" {
			offset.Topic = topic.Name
		}
		partitions = append(partitions, partition{offset.Topic, offset.Partition})
	}
	return partitions, err
}
