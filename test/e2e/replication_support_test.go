package e2e

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/test/harness"
)

// replicationSteady keeps a broker that is only slow from being fenced or leaving an ISR, for tests that rely on who
// leads. One whose process is gone is still fenced at once.
var replicationSteady = []string{"broker.session.timeout.ms=600000", "replica.lag.time.max.ms=600000"}

// replicationTopic makes a topic of one partition on the given brokers, and waits until the first leads it.
func replicationTopic(t *testing.T, cluster *harness.Cluster, replicas []int32, configs ...string) string {
	t.Helper()
	topic := kmsg.CreateTopicsRequestTopic{
		Topic: harness.UniqueName(t), NumPartitions: -1, ReplicationFactor: -1,
		ReplicaAssignment: []kmsg.CreateTopicsRequestTopicReplicaAssignment{{Replicas: replicas}},
	}
	for _, config := range configs {
		name, value, _ := strings.Cut(config, "=")
		topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: name, Value: &value})
	}
	request := &kmsg.CreateTopicsRequest{Version: 7, TimeoutMillis: 60_000, Topics: []kmsg.CreateTopicsRequestTopic{topic}}
	answer := harness.Call[*kmsg.CreateTopicsResponse](harness.Dial(t, cluster.Broker(replicas[0]).Addr), request)
	if err := kerr.ErrorForCode(answer.Topics[0].ErrorCode); err != nil {
		t.Fatal(err)
	}
	replicationAwait(t, cluster.Broker(replicas[0]), topic.Topic, replicas[0], len(replicas))
	return topic.Topic
}

func replicationMetadata(t *testing.T, asked *harness.Broker, topic string) *kmsg.MetadataResponse {
	t.Helper()
	conn := harness.Dial(t, asked.Addr)
	defer conn.Close()
	return harness.Call[*kmsg.MetadataResponse](conn, &kmsg.MetadataRequest{Version: 12, Topics: []kmsg.MetadataRequestTopic{{Topic: &topic}}})
}

// replicationAwait waits until a broker shows an ISR of this size and, unless leader is 0, this leader.
func replicationAwait(t *testing.T, asked *harness.Broker, topic string, leader int32, inSync int) {
	t.Helper()
	harness.Retry(t, fmt.Sprintf("leader %d with %d in sync", leader, inSync), func() error {
		partitions := replicationMetadata(t, asked, topic).Topics[0].Partitions
		if len(partitions) == 0 || (leader != 0 && partitions[0].Leader != leader) || len(partitions[0].ISR) != inSync {
			return fmt.Errorf("broker %d shows %+v", asked.ID, partitions)
		}
		return nil
	})
}

// replicationLog returns the bytes of partition 0's segments on a broker.
func replicationLog(broker *harness.Broker, topic string) (data []byte) {
	files, _ := filepath.Glob(filepath.Join(broker.DataDir, topic+"-0", "*.log"))
	for _, file := range files {
		segment, _ := os.ReadFile(file) // a segment that has just gone shows as a difference
		data = append(data, segment...)
	}
	return data
}

func replicationAwaitIdentical(t *testing.T, topic string, brokers ...*harness.Broker) {
	t.Helper()
	harness.Retry(t, "identical logs", func() error {
		want := replicationLog(brokers[0], topic)
		for _, b := range brokers[1:] {
			if got := replicationLog(b, topic); len(want) == 0 || !bytes.Equal(got, want) {
				return fmt.Errorf("broker %d has %d bytes and broker %d has %d, or they differ", brokers[0].ID, len(want), b.ID, len(got))
			}
		}
		return nil
	})
}

// replicationLoad is a producer that never pauses, and remembers what it was told.
type replicationLoad struct {
	prefix  string
	stopped atomic.Bool
	running sync.WaitGroup
	acks    atomic.Int64

	sent  []string
	acked map[string]bool
}

func startReplicationLoad(t *testing.T, cluster *harness.Cluster, client harness.Client, topic string) *replicationLoad {
	load := &replicationLoad{prefix: client.Library + "-", acked: map[string]bool{}}
	producer := client.Producer(t, cluster, harness.ProducerOptions{})
	load.running.Go(func() {
		for !load.stopped.Load() {
			value := fmt.Sprint(load.prefix, len(load.sent))
			load.sent = append(load.sent, value)
			if producer.Send(harness.Records(topic, value)...)[0].Err == nil {
				load.acked[value] = true
				load.acks.Add(1)
			}
			time.Sleep(time.Millisecond) // steady, without taking the machine from the brokers
		}
	})
	t.Cleanup(func() { load.stopped.Store(true) })
	return load
}

func (l *replicationLoad) awaitProgress(t *testing.T) {
	t.Helper()
	goal := l.acks.Load() + 10
	harness.Eventually(t, "more acknowledgements for "+l.prefix, func() bool { return l.acks.Load() >= goal })
}

func (l *replicationLoad) stop() {
	l.stopped.Store(true)
	l.running.Wait()
}

// check demands each acknowledged record once and in order. One that the client gave up on may be there, once.
func (l *replicationLoad) check(t *testing.T, records []*kgo.Record) {
	t.Helper()
	own := slices.DeleteFunc(slices.Clone(records), func(r *kgo.Record) bool { return !bytes.HasPrefix(r.Value, []byte(l.prefix)) })
	present := map[string]bool{}
	for _, r := range own {
		present[string(r.Value)] = true
	}
	harness.CheckOnce(t, own, slices.DeleteFunc(slices.Clone(l.sent), func(v string) bool { return !l.acked[v] && !present[v] }))
	harness.CheckInOrder(t,
		slices.DeleteFunc(own, func(r *kgo.Record) bool { return !l.acked[string(r.Value)] }),
		slices.DeleteFunc(slices.Clone(l.sent), func(v string) bool { return !l.acked[v] }))
}

// replicationCable carries all traffic between one broker and the others, and can be pulled out.
type replicationCable struct{ plugged sync.RWMutex }

// replicationWire routes a cluster that has not started yet.
func replicationWire(t *testing.T, cluster *harness.Cluster, through int32) *replicationCable {
	cable := new(replicationCable)
	for _, from := range cluster.Brokers {
		var peers []string
		for _, to := range cluster.Brokers {
			addr := to.PeerAddr
			if from != to && (from.ID == through || to.ID == through) {
				addr = cable.forward(t, addr)
			}
			peers = append(peers, fmt.Sprintf("%d=%s", to.ID, addr))
		}
		from.Args[slices.Index(from.Args, "--peers")+1] = strings.Join(peers, ",")
	}
	return cable
}

// pull holds every byte, as a network that drops packets does, until the function that it returns is called.
func (c *replicationCable) pull(t *testing.T) (plug func()) {
	c.plugged.Lock()
	plug = sync.OnceFunc(c.plugged.Unlock)
	t.Cleanup(plug)
	return plug
}

func (c *replicationCable) forward(t *testing.T, target string) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			in, err := listener.Accept()
			if err != nil {
				return
			}
			out, err := net.DialTimeout("tcp", target, harness.Patience)
			if err != nil {
				in.Close()
				continue
			}
			go c.carry(in, out)
			go c.carry(out, in)
		}
	}()
	return listener.Addr().String()
}

func (c *replicationCable) carry(from io.Reader, to io.WriteCloser) {
	defer to.Close()
	for buffer := make([]byte, 32<<10); ; {
		n, err := from.Read(buffer)
		c.plugged.RLock()
		c.plugged.RUnlock() //nolint:staticcheck // it only waits for the cable
		if _, writeErr := to.Write(buffer[:n]); err != nil || writeErr != nil {
			return
		}
	}
}
