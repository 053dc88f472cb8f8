//go:build interop

package interop

import (
	"fmt"
	"slices"
	"testing"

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

// startAutoCommitters returns once every group has a committed offset. Only the whole matrix has any.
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
		harness.Eventually(t, member.client+" to commit", func() bool { return committedRecords(t, cluster, member.group) > 0 })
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

// check demands that no consumer behind a sidecar is stuck or has skipped a record. Automatic commits allow repeats.
func (a *autoCommitters) check() {
	a.feed()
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
	}
}
