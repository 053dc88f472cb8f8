package upstream

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/internal/kafka/wire"
)

func ok[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func startFake(t *testing.T, opts ...kfake.Opt) *kfake.Cluster {
	fake := ok(kfake.NewCluster(append([]kfake.Opt{kfake.NumBrokers(1), kfake.SeedTopics(4, "a", "b")}, opts...)...))
	t.Cleanup(fake.Close)
	return fake
}

func open(t *testing.T, opts Options) *Cluster {
	c := ok(New(opts))
	t.Cleanup(c.Close)
	return c
}

func eventually(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("never:", what)
		}
	}
}

func newCall(topic *Topic, partition int32, size int) (*ProduceCall, chan ProduceResult) {
	batch := wire.NewBatch(wire.CodecNone, []wire.Record{{Value: make([]byte, size), Timestamp: time.Now().UnixMilli()}})
	batch.SetLeaderEpoch(-1)
	done := make(chan ProduceResult, 1)
	return &ProduceCall{
		Topic: topic, Partition: partition, Acks: -1, Timeout: time.Minute,
		Head: batch[:wire.BatchHeaderSize], Body: batch[wire.BatchHeaderSize:], Done: func(r ProduceResult) { done <- r },
	}, done
}

func produce(c *Cluster, topic *Topic, partition int32) ProduceResult {
	call, done := newCall(topic, partition, 10)
	c.Produce(call)
	return <-done
}

func resolve(t *testing.T, c *Cluster, name string) *Topic {
	return ok(c.Resolve(t.Context(), name, [16]byte{}))
}

func TestEncodingMatchesKmsgAtEveryVersion(t *testing.T) {
	a, b := &Topic{Name: "a", ID: [16]byte{1}}, &Topic{Name: "b", ID: [16]byte{2}}
	id, long := "txn", bytes.Repeat([]byte{7}, 300)
	for version := range int16(newestProduce + 1) {
		req := request{number: 9, version: version, acks: -1, timeout: time.Second, calls: []*ProduceCall{
			{Topic: a, Partition: 1, Head: []byte("he"), Body: []byte("ad"), ClientID: "c", Pin: &Pin{TransactionalID: &id}},
			{Topic: a, Partition: 2, Body: long},
			{Topic: b, Partition: 0, Body: []byte("x")},
		}}
		want := wire.AppendRequest(nil, 9, "c", &kmsg.ProduceRequest{Version: version, TransactionID: &id, Acks: -1, TimeoutMillis: 1000, Topics: []kmsg.ProduceRequestTopic{
			{Topic: "a", TopicID: a.ID, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: 1, Records: []byte("head")}, {Partition: 2, Records: long}}},
			{Topic: "b", TopicID: b.ID, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: 0, Records: []byte("x")}}},
		}})
		if got := bytes.Join(req.encode(), nil); !bytes.Equal(got, want) {
			t.Errorf("version %d:\n got %x\nwant %x", version, got, want)
		}
	}
}

func TestCallsThatShareRequestsKeepTheirOrder(t *testing.T) {
	t.Parallel()
	fake := startFake(t)
	c := open(t, Options{Seeds: fake.ListenAddrs()})
	topics := []*Topic{resolve(t, c, "a"), resolve(t, c, "b")}
	const rounds = 40
	var results [rounds][8]chan ProduceResult
	for round := range rounds {
		for i := range 8 {
			call, done := newCall(topics[i%2], int32(i/2), 1+round%4/3*(300<<10))
			if round%7 == 3 {
				call.Acks = 0
			}
			results[round][i] = done
			c.Queue(call)
		}
		c.Flush()
	}
	for round := range rounds {
		for _, done := range results[round] {
			if r := <-done; r.Err != nil || r.Response.ErrorCode != 0 || (round%7 != 3 && r.Response.BaseOffset != int64(round)) {
				t.Fatalf("round %d: %+v", round, r)
			}
		}
	}
}

func TestAStalledPartitionDelaysNoOtherAndEndsOverdue(t *testing.T) {
	t.Parallel()
	fake := startFake(t, kfake.SleepOutOfOrder())
	stalled, release := make(chan struct{}, 3), make(chan struct{})
	fake.ControlKey(kmsg.Produce.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		if req.(*kmsg.ProduceRequest).Topics[0].Partitions[0].Partition != 1 {
			stalled <- struct{}{}
			fake.SleepControl(func() { <-release })
		}
		return nil, nil, false
	})
	c := open(t, Options{Seeds: fake.ListenAddrs()})
	topic := resolve(t, c, "a")
	slow, slowDone := newCall(topic, 0, 10)
	c.Produce(slow)
	<-stalled
	if r := produce(c, topic, 1); r.Err != nil || len(slowDone) > 0 {
		t.Fatalf("beside a stalled partition: %+v", r)
	}
	hurried, hurriedDone := newCall(topic, 0, 10)
	hurried.Timeout = time.Millisecond
	c.Produce(hurried)
	alone, aloneDone := newCall(topic, 2, 10)
	alone.Timeout = time.Millisecond
	c.Produce(alone)
	if r := <-aloneDone; !errors.Is(r.Err, ErrOverdue) || !r.Sent {
		t.Errorf("got %+v, want overdue and sent", r)
	}
	// The hurried call's time has run out too, which must not cut off the patient one on its connection.
	close(release)
	for _, done := range []chan ProduceResult{slowDone, hurriedDone} {
		if r := <-done; r.Err != nil {
			t.Errorf("got %+v, want a response", r)
		}
	}
}

func TestALeaderHintIsUsedAtOnce(t *testing.T) {
	t.Parallel()
	fake := startFake(t, kfake.NumBrokers(2))
	c := open(t, Options{Seeds: fake.ListenAddrs()})
	topic := resolve(t, c, "a")
	produce(c, topic, 0)
	if err := fake.MoveTopicPartition("a", 0, 1-fake.LeaderFor("a", 0)); err != nil {
		t.Fatal(err)
	}
	if r := produce(c, topic, 0); r.Redirected != (r.Response.ErrorCode != 0) { // a refresh may have come first
		t.Fatalf("the hint: %+v", r)
	}
	if r := produce(c, topic, 0); r.Err != nil || r.Response.ErrorCode != 0 {
		t.Fatalf("after the hint: %+v", r)
	}
}

func TestNothingReachesAClusterThatWasMadeAgain(t *testing.T) {
	t.Parallel()
	fake := startFake(t, kfake.ClusterID("first"))
	seeds := fake.ListenAddrs()
	c := open(t, Options{Seeds: seeds})
	old := resolve(t, c, "a")
	produce(c, old, 0)
	fake.Close()
	eventually(t, "a refusal", func() bool { r := produce(c, old, 0); return r.Err != nil && !r.Sent })

	_, port, _ := net.SplitHostPort(seeds[0])
	startFake(t, kfake.ClusterID("second"), kfake.Ports(ok(strconv.Atoi(port))))
	eventually(t, "the other cluster is noticed", func() bool {
		if r := produce(c, old, 0); r.Sent {
			t.Fatalf("a batch for the old cluster was sent: %+v", r)
		}
		return errors.As(c.Health(), new(*OtherClusterError))
	})
	if c.ID() != "first" {
		t.Fatalf("the sidecar has moved to cluster %q", c.ID())
	}
}

type sharedBytes struct {
	mu   sync.Mutex
	data []byte
}

func (s *sharedBytes) Load(context.Context) ([]byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.data, nil
}

func (s *sharedBytes) Save(_ context.Context, data []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.data = data
	return nil
}

func TestTheMemoryServesARestartAndANewcomerInAnOutage(t *testing.T) {
	t.Parallel()
	fake := startFake(t)
	dir, shared, seeds := t.TempDir(), &sharedBytes{}, fake.ListenAddrs()
	first := open(t, Options{Seeds: seeds, DataDir: dir, Shared: shared})
	topic := resolve(t, first, "a")
	settings := ok(first.TopicSettings("a"))
	eventually(t, "shared", func() bool { return bytes.Contains(ok(shared.Load(t.Context())), []byte("min_insync")) })
	fake.Close()
	first.Close()
	for _, opts := range []Options{{Seeds: seeds, DataDir: dir}, {Seeds: seeds, DataDir: t.TempDir(), Shared: shared}} {
		c := open(t, opts)
		got, _ := c.TopicByID(topic.ID)
		if !reflect.DeepEqual(got, topic) || ok(c.TopicSettings("a")) != settings || c.Versions() == nil || !reflect.DeepEqual(c.Brokers(), first.Brokers()) {
			t.Errorf("remembered %+v, want %+v", got, topic)
		}
	}
}

func TestOtherSeedsNeverLeadToTheOldCluster(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	first := open(t, Options{Seeds: startFake(t).ListenAddrs(), DataDir: dir})
	topic := resolve(t, first, "a")
	first.Close()
	down := startFake(t)
	seeds := down.ListenAddrs()
	down.Close()
	c := open(t, Options{Seeds: seeds, DataDir: dir})
	if _, err := c.Resolve(t.Context(), "a", topic.ID); err == nil || produce(c, topic, 0).Sent {
		t.Fatal("the old cluster was reached")
	}
}

func TestAFutureFormatIsRefusedAndDamageIsForgotten(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, memoryFile)
	for text, refused := range map[string]bool{`{"format":2,"topics":7}`: true, `{"format":1,"top`: false} {
		ok(0, os.WriteFile(path, []byte(text), 0o600))
		c, err := New(Options{Seeds: []string{"127.0.0.1:0"}, DataDir: dir})
		if err == nil {
			c.Close()
		}
		if refused != errors.Is(err, errFutureFormat) || string(ok(os.ReadFile(path))) != text {
			t.Errorf("%s: %v", text, err)
		}
	}
}

func TestSettingsSayWhenTheyMayNotBeRead(t *testing.T) {
	t.Parallel()
	fake := startFake(t)
	fake.ControlKey(kmsg.DescribeConfigs.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		fake.KeepControl()
		resp := req.ResponseKind().(*kmsg.DescribeConfigsResponse)
		resp.Resources = []kmsg.DescribeConfigsResponseResource{
			{ResourceName: "a", ErrorCode: kerr.TopicAuthorizationFailed.Code},
			{ResourceName: "b", Configs: []kmsg.DescribeConfigsResponseResourceConfig{
				{Name: minISRConfig, Value: kmsg.StringPtr("2")}, {Name: uncleanConfig, Value: kmsg.StringPtr("true")},
			}},
		}
		return resp, nil, true
	})
	c := open(t, Options{Seeds: fake.ListenAddrs()})
	resolve(t, c, "a")
	resolve(t, c, "b")
	if _, err := c.TopicSettings("a"); !errors.Is(err, ErrSettingsDenied) {
		t.Error(err)
	}
	if got := ok(c.TopicSettings("b")); got != (Settings{ReplicationFactor: 1, MinInsyncReplicas: 2, UncleanElection: true}) {
		t.Error(got)
	}
}

func TestWhatTheMemoryMakesOfNews(t *testing.T) {
	m := newMemory()
	for _, step := range []struct {
		why           string
		id            byte
		code          int16
		leader, epoch int32
		want          string
	}{
		{"first sight", 1, 0, 1, 5, "leader 1, last 1, epoch 5"},
		{"a broker that lags", 1, 0, 2, 4, "leader 1, last 1, epoch 5"},
		{"no leader", 1, 0, -1, 6, "leader -1, last 1, epoch 6"},
		{"a passing error", 1, kerr.LeaderNotAvailable.Code, 0, 0, "leader -1, last 1, epoch 6"},
		{"made again", 2, 0, 3, 0, "leader 3, last 3, epoch 0"},
		{"deleted", 0, kerr.UnknownTopicOrPartition.Code, 0, 0, ""},
	} {
		m.learn(&kmsg.MetadataResponse{Topics: []kmsg.MetadataResponseTopic{{
			Topic: kmsg.StringPtr("t"), TopicID: [16]byte{step.id}, ErrorCode: step.code,
			Partitions: []kmsg.MetadataResponseTopicPartition{{Leader: step.leader, LeaderEpoch: step.epoch}},
		}}}, nil)
		var got []string
		for _, topic := range m.topicsByID {
			p := topic.Partitions[0]
			got = append(got, fmt.Sprintf("leader %d, last %d, epoch %d", p.Leader, p.LastLeader, p.LeaderEpoch))
		}
		if strings.Join(got, ";") != step.want {
			t.Errorf("%s: got %q, want %q", step.why, got, step.want)
		}
	}
}

func TestLocalProducerIDsAreRecognised(t *testing.T) {
	for range 100 {
		if id := LocalProducerID(); !IssuedLocally(id) || IssuedLocally(id>>2) {
			t.Fatal(id)
		}
	}
}

func FuzzDecodeMemory(f *testing.F) {
	f.Add([]byte(`{"format":1,"seeds":["a:1"],"api_versions":"AAAAAAAA","topics":[{"name":"t","id":"000102030405060708090a0b0c0d0e0f","partitions":[{"leader":1}]}]}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		seeds := []string{"a:1"}
		if m, err := decodeMemory(data, seeds); err == nil && !m.unconfirmed {
			again, _ := m.snapshot(seeds, 1)
			if _, err := decodeMemory(again.encode(), seeds); err != nil {
				t.Fatal(err)
			}
		}
	})
}

func TestABrokerWithOldNewsIsNotAskedForEver(t *testing.T) {
	t.Parallel()
	fake := startFake(t, kfake.NumBrokers(2))
	c := open(t, Options{Seeds: fake.ListenAddrs()[:1]})
	stale := ok(c.Metadata(t.Context(), kmsg.NewPtrMetadataRequest()))
	topic := resolve(t, c, "a")
	produce(c, topic, 0)
	fake.ControlKey(kmsg.Metadata.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		fake.KeepControl()
		return stale, nil, fake.CurrentNode() == 0
	})
	moved := 1 - fake.LeaderFor("a", 0)
	ok(0, fake.MoveTopicPartition("a", 0, moved))
	eventually(t, "the new leader is known", func() bool {
		c.Refresh()
		now, _ := c.Topic("a")
		return now.Partitions[0].Leader == moved
	})
}
