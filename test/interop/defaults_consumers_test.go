//go:build interop

package interop

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirmq/weir/test/harness"
)

// autoCommitters are each library's consumer on each route, all reading one topic in groups of their own.
type autoCommitters struct {
	t        *testing.T
	topic    string
	producer harness.Producer
	keys     []string // fed since all began to read
	members  []autoCommitter
}

type autoCommitter struct {
	client, route, group string
	read                 func() []string
}

// startAutoCommitters returns once every group has committed all that it has read. Only the whole matrix has any.
func startAutoCommitters(t *testing.T, cluster *harness.Cluster, routes []route) *autoCommitters {
	a := &autoCommitters{t: t, topic: harness.CreateTopic(t, cluster, 1), producer: harness.FranzIdempotent.Producer(t, cluster, harness.ProducerOptions{})}
	if !wholeMatrix {
		return a
	}
	for _, client := range clients {
		for _, route := range routes {
			group := harness.UniqueName(t)
			a.members = append(a.members, autoCommitter{client.name, route.name, group, client.follow(t, route, a.topic, group, oldGroupProtocol, "")})
		}
	}
	for _, member := range a.members {
		harness.Eventually(t, member.client+" to read", func() bool {
			a.feed()
			return len(member.read()) > 0
		})
	}
	for _, member := range a.members {
		harness.Eventually(t, member.client+" to commit", func() bool { return committedRecords(t, cluster, member.group) == len(a.keys) })
	}
	a.keys = nil
	return a
}

// feed writes a record to the cluster itself, which the outage does not touch.
func (a *autoCommitters) feed() {
	key := harness.UniqueName(a.t)
	if err := a.producer.Send(&kgo.Record{Topic: a.topic, Key: []byte(key)})[0].Err; err != nil {
		a.t.Fatal(err)
	}
	a.keys = append(a.keys, key)
}

// check demands that no consumer behind a sidecar is stuck, has skipped a record, or has repeated more than on the direct route.
//
// After an outage about as long as its session time-out, a member may read on before it learns that its group has dropped it, on
// any route. Sarama does not: it gives up its partitions within seconds. The shortest time-out of the others is kafkajs's 30 s.
func (a *autoCommitters) check(outage time.Duration) {
	mayBeDropped := outage > 25*time.Second
	a.feed()
	repeatedDirectly := map[string]int{} // by client, whose direct member comes first
	for _, member := range a.members {
		unread := func() []string {
			read := member.read()
			return slices.DeleteFunc(slices.Clone(a.keys), func(key string) bool { return slices.Contains(read, key) })
		}
		if member.route != direct {
			harness.Eventually(a.t, fmt.Sprintf("%s, %s, to read every record", member.client, member.route), func() bool { return len(unread()) == 0 })
		}
		read := member.read()
		repeated := len(read) - len(slices.Compact(slices.Sorted(slices.Values(read))))
		a.t.Logf("consumer %s, %s: %d unread, %d repeated", member.client, member.route, len(unread()), repeated)
		if member.route == direct {
			repeatedDirectly[member.client] = repeated
		} else if repeated > repeatedDirectly[member.client] && (member.client == "sarama" || !mayBeDropped) {
			a.t.Errorf("consumer %s, %s, repeated more than without the sidecar", member.client, member.route)
		}
	}
}
