package kafkacmd

import (
	"cmp"
	"fmt"
	"net"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// What a cluster consists of, as commands show it and plan with it.

type brokerLayout struct {
	ID       int32  `json:"id"`
	Address  string `json:"address"`
	Rack     string `json:"rack,omitempty"`
	Fenced   bool   `json:"fenced"`
	Voter    bool   `json:"voter"`
	Leaders  int    `json:"leaders"`
	Replicas int    `json:"replicas"`
	// Format is the newest that the broker knows. Both are empty if unknown.
	Version string `json:"version,omitempty"`
	Format  int16  `json:"format,omitempty"`
}

type topicLayout struct {
	Name       string            `json:"name"`
	Internal   bool              `json:"internal,omitempty"`
	Partitions []partitionLayout `json:"partitions"`
}

type partitionLayout struct {
	Topic       string  `json:"topic"`
	Partition   int32   `json:"partition"`
	Leader      int32   `json:"leader"`
	LeaderEpoch int32   `json:"leader_epoch"`
	Replicas    []int32 `json:"replicas"`
	ISR         []int32 `json:"isr"`
	Offline     []int32 `json:"offline,omitempty"`
	Eligible    []int32 `json:"eligible,omitempty"`
	LastKnown   []int32 `json:"last_known,omitempty"`
}

func (p partitionLayout) String() string { return fmt.Sprintf("%s-%d", p.Topic, p.Partition) }

// problem says what is wrong with a partition; "" if nothing is.
func (p partitionLayout) problem() string {
	switch awaited := p.awaited(); {
	case p.Leader >= 0 && len(p.ISR) < len(p.Replicas):
		return "out of sync: " + idList(idsLacking(p.Replicas, p.ISR))
	case p.Leader >= 0:
		return ""
	case len(awaited) > 0:
		return "no leader: waits for broker " + idList(awaited)
	case len(p.LastKnown) > 0:
		return "no leader: logs are being compared"
	}
	return "no leader: no replica is known to be complete; see 'weir cluster elect --unclean'"
}

// brokers returns the cluster's ID and its registered brokers, by ID.
func (o *operator) brokers() (string, []brokerLayout, error) {
	request := kmsg.NewPtrDescribeClusterRequest()
	request.IncludeFencedBrokers = true
	cluster, err := send[*kmsg.DescribeClusterResponse](o, request)
	if err != nil {
		return "", nil, err
	}
	var brokers []brokerLayout
	for _, b := range cluster.Brokers {
		broker := brokerLayout{ID: b.NodeID, Address: net.JoinHostPort(b.Host, strconv.Itoa(int(b.Port))), Fenced: b.IsFenced}
		if b.Rack != nil {
			broker.Rack = *b.Rack
		}
		brokers = append(brokers, broker)
	}
	slices.SortFunc(brokers, func(a, b brokerLayout) int { return cmp.Compare(a.ID, b.ID) })
	return cluster.ClusterID, brokers, responseError(cluster.ErrorCode, cluster.ErrorMessage)
}

// topics describes the named topics, or all, by name.
func (o *operator) topics(names ...string) ([]topicLayout, error) {
	if served, err := o.serves(kmsg.DescribeTopicPartitions); err != nil {
		return nil, err
	} else if !served {
		return o.topicsByMetadata(names)
	}
	request := kmsg.NewPtrDescribeTopicPartitionsRequest()
	for _, name := range names {
		request.Topics = append(request.Topics, kmsg.DescribeTopicPartitionsRequestTopic{Topic: name})
	}
	topics := []topicLayout{}
	for {
		page, err := send[*kmsg.DescribeTopicPartitionsResponse](o, request)
		if err != nil {
			return nil, err
		}
		for _, t := range page.Topics {
			name := *cmp.Or(t.Topic, new(""))
			if err := topicError(name, t.ErrorCode); err != nil {
				return nil, err
			}
			if len(topics) == 0 || topics[len(topics)-1].Name != name {
				topics = append(topics, topicLayout{Name: name, Internal: t.IsInternal})
			}
			last := &topics[len(topics)-1]
			for _, p := range t.Partitions {
				last.Partitions = append(last.Partitions, partitionLayout{
					name, p.Partition, p.LeaderID, p.LeaderEpoch, p.Replicas, append([]int32{}, p.ISR...), p.OfflineReplicas, p.EligibleLeaderReplicas, p.LastKnownELR,
				})
			}
		}
		if page.NextCursor == nil {
			return topics, nil
		}
		request.Cursor = &kmsg.DescribeTopicPartitionsRequestCursor{Topic: page.NextCursor.Topic, Partition: page.NextCursor.Partition}
	}
}

// topicsByMetadata cannot tell which replicas a partition without a leader waits for.
func (o *operator) topicsByMetadata(names []string) ([]topicLayout, error) {
	request := kmsg.NewPtrMetadataRequest()
	for _, name := range names {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	response, err := send[*kmsg.MetadataResponse](o, request)
	if err != nil {
		return nil, err
	}
	topics := []topicLayout{}
	for _, t := range response.Topics {
		topic := topicLayout{Name: *cmp.Or(t.Topic, new("")), Internal: t.IsInternal}
		if err := topicError(topic.Name, t.ErrorCode); err != nil {
			return nil, err
		}
		for _, p := range t.Partitions {
			topic.Partitions = append(topic.Partitions, partitionLayout{
				Topic: topic.Name, Partition: p.Partition, Leader: p.Leader, LeaderEpoch: p.LeaderEpoch,
				Replicas: p.Replicas, ISR: append([]int32{}, p.ISR...), Offline: p.OfflineReplicas,
			})
		}
		slices.SortFunc(topic.Partitions, func(a, b partitionLayout) int { return cmp.Compare(a.Partition, b.Partition) })
		topics = append(topics, topic)
	}
	slices.SortFunc(topics, func(a, b topicLayout) int { return cmp.Compare(a.Name, b.Name) })
	return topics, nil
}

func topicError(name string, code int16) error {
	if code == kerr.UnknownTopicOrPartition.Code {
		return fmt.Errorf("topic %q does not exist: see 'weir topic list'", name)
	} else if err := responseError(code, nil); err != nil {
		return fmt.Errorf("topic %q: %w", name, err)
	}
	return nil
}

// partitions returns the chosen partitions of one topic, or all of them.
func (o *operator) partitions(topic string, chosen []int32) ([]partitionLayout, error) {
	topics, err := o.topics(topic)
	if err != nil || len(topics) == 0 {
		return nil, err
	}
	all := topics[0].Partitions
	for _, index := range chosen {
		if index < 0 || int(index) >= len(all) {
			return nil, fmt.Errorf("topic %q has no partition %d: it has %d", topic, index, len(all))
		}
	}
	return slices.DeleteFunc(all, func(p partitionLayout) bool { return len(chosen) > 0 && !slices.Contains(chosen, p.Partition) }), nil
}

// quorum returns the active controller, or -1, and the voters. A cluster that runs on ZooKeeper has none.
func (o *operator) quorum() (controller int32, voters []int32, _ error) {
	if served, err := o.serves(kmsg.DescribeQuorum); err != nil {
		return -1, nil, err
	} else if !served {
		cluster, err := o.cluster()
		if err != nil {
			return -1, nil, err
		}
		return cluster.ControllerID, nil, nil
	}
	response, err := send[*kmsg.DescribeQuorumResponse](o, &kmsg.DescribeQuorumRequest{Topics: []kmsg.DescribeQuorumRequestTopic{
		{Topic: "__cluster_metadata", Partitions: []kmsg.DescribeQuorumRequestTopicPartition{{}}},
	}})
	if err != nil {
		return -1, nil, err
	}
	if len(response.Topics) == 0 || len(response.Topics[0].Partitions) == 0 {
		return -1, nil, responseError(response.ErrorCode, response.ErrorMessage)
	}
	quorum := response.Topics[0].Partitions[0]
	for _, voter := range quorum.CurrentVoters {
		voters = append(voters, voter.ReplicaID)
	}
	return quorum.LeaderID, voters, nil
}
