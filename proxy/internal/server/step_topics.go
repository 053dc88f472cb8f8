package server

import (
	"reflect"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/internal/kafka/upstream"
)

// namesTopics holds the APIs whose responses may be the first to name a topic. Those that go to a
// partition's leader, or commit offsets, are not among them: their clients have asked Metadata before.
var namesTopics = [len(newest)]bool{
	kmsg.CreateTopics: true, kmsg.CreatePartitions: true, kmsg.DeleteTopics: true, kmsg.DescribeTopicPartitions: true,
	kmsg.DescribeConfigs: true, kmsg.AlterConfigs: true, kmsg.IncrementalAlterConfigs: true, kmsg.ListConfigResources: true,
	kmsg.DescribeLogDirs: true, kmsg.AlterReplicaLogDirs: true, kmsg.ElectLeaders: true,
	kmsg.AlterPartitionAssignments: true, kmsg.ListPartitionReassignments: true,
	kmsg.OffsetFetch: true, kmsg.OffsetDelete: true, kmsg.DescribeTransactions: true,
	kmsg.ConsumerGroupDescribe: true, kmsg.ShareGroupDescribe: true, kmsg.DescribeShareGroupOffsets: true,
}

// topicStep has the sidecar know the topics of a response before its client does.
type topicStep struct{}

func (topicStep) sees(api kmsg.Key) bool { return namesTopics[api] }

func (topicStep) handle(r request) (kmsg.Response, error) {
	resp, err := r.exchange()
	if err != nil {
		return nil, err
	}
	req, _ := r.decode() // without it, the topics are only named
	r.conn.cluster.CatchUp(r.ClientID, mentionsOf(req, resp, r.conn.cluster))
	return resp, nil
}

func mentionsOf(req kmsg.Request, resp kmsg.Response, known *upstream.Cluster) (mentions []upstream.Mention) {
	switch resp := resp.(type) {
	case *kmsg.CreateTopicsResponse:
		return createdTopics(req, resp)
	case *kmsg.CreatePartitionsResponse:
		return grownTopics(req, resp)
	case *kmsg.DeleteTopicsResponse:
		return deletedTopics(resp, known)
	case *kmsg.DescribeTopicPartitionsResponse:
		return describedTopics(resp)
	}
	eachTopicName(reflect.ValueOf(resp).Elem(), func(name string) {
		if _, ok := known.Topic(name); !ok && name != "" {
			mentions = append(mentions, upstream.Mention{Name: name})
		}
	})
	return mentions
}

func createdTopics(req kmsg.Request, resp *kmsg.CreateTopicsResponse) (mentions []upstream.Mention) {
	asked, ok := req.(*kmsg.CreateTopicsRequest)
	for _, t := range resp.Topics {
		switch {
		case t.ErrorCode == 0 && ok && !asked.ValidateOnly:
			mentions = append(mentions, upstream.Mention{Name: t.Topic, ID: t.TopicID, Partitions: max(int(t.NumPartitions), 1)})
		case t.ErrorCode == 0, t.ErrorCode == kerr.TopicAlreadyExists.Code, t.ErrorCode == kerr.RequestTimedOut.Code:
			mentions = append(mentions, upstream.Mention{Name: t.Topic})
		}
	}
	return mentions
}

func grownTopics(req kmsg.Request, resp *kmsg.CreatePartitionsResponse) (mentions []upstream.Mention) {
	counts := map[string]int{}
	if asked, ok := req.(*kmsg.CreatePartitionsRequest); ok && !asked.ValidateOnly {
		for _, t := range asked.Topics {
			counts[t.Topic] = int(t.Count)
		}
	}
	for _, t := range resp.Topics {
		mention := upstream.Mention{Name: t.Topic}
		if t.ErrorCode == 0 {
			mention.Partitions = counts[t.Topic]
		}
		mentions = append(mentions, mention)
	}
	return mentions
}

func deletedTopics(resp *kmsg.DeleteTopicsResponse, known *upstream.Cluster) (mentions []upstream.Mention) {
	for _, t := range resp.Topics {
		was, ok := known.TopicByID(t.TopicID)
		if !ok && t.Topic != nil {
			was, ok = known.Topic(*t.Topic)
		}
		if ok && (t.ErrorCode == 0 || t.ErrorCode == kerr.UnknownTopicOrPartition.Code || t.ErrorCode == kerr.UnknownTopicID.Code) {
			mentions = append(mentions, upstream.Mention{Name: was.Name, ID: was.ID, Deleted: true})
		}
	}
	return mentions
}

func describedTopics(resp *kmsg.DescribeTopicPartitionsResponse) (mentions []upstream.Mention) {
	for _, t := range resp.Topics {
		if t.Topic == nil {
			continue
		}
		mention := upstream.Mention{Name: *t.Topic, ID: t.TopicID, Deleted: t.ErrorCode == kerr.UnknownTopicOrPartition.Code}
		for _, p := range t.Partitions { // a page may hold only some of them
			mention.Partitions = max(mention.Partitions, int(p.Partition)+1)
		}
		if t.ErrorCode == 0 || mention.Deleted {
			mentions = append(mentions, mention)
		}
	}
	return mentions
}

// eachTopicName finds topics at any depth. kmsg calls the field Topic in every API, except in those for settings.
func eachTopicName(v reflect.Value, visit func(string)) {
	if v.Kind() == reflect.Slice && v.Type().Elem().Kind() == reflect.Struct {
		for i := range v.Len() {
			eachTopicName(v.Index(i), visit)
		}
	}
	if v.Kind() != reflect.Struct || !v.CanInterface() {
		return
	}
	if name, ok := topicNamedBy(v); ok {
		visit(name)
		return
	}
	for i := range v.NumField() {
		eachTopicName(v.Field(i), visit)
	}
}

func topicNamedBy(v reflect.Value) (name string, ok bool) {
	const topic = kmsg.ConfigResourceTypeTopic
	switch resource := v.Addr().Interface().(type) {
	case *kmsg.DescribeConfigsResponseResource:
		return resource.ResourceName, resource.ResourceType == topic
	case *kmsg.AlterConfigsResponseResource:
		return resource.ResourceName, resource.ResourceType == topic
	case *kmsg.IncrementalAlterConfigsResponseResource:
		return resource.ResourceName, resource.ResourceType == topic
	case *kmsg.ListConfigResourcesResponseConfigResource:
		return resource.Name, resource.Type == int8(topic)
	}
	field := v.FieldByName("Topic")
	return field.String(), field.Kind() == reflect.String
}
