package e2e

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/test/harness"
)

// datapathFetch asks for partitions 0 to len(offsets)-1, without a session and without waiting.
func datapathFetch(t *testing.T, broker *harness.Broker, version int16, topic string, offsets ...int64) *kmsg.FetchRequest {
	t.Helper()
	request := kmsg.NewPtrFetchRequest()
	request.Version, request.ReplicaID, request.SessionEpoch, request.MinBytes, request.MaxBytes = version, -1, -1, 1, 50<<20
	request.Topics = []kmsg.FetchRequestTopic{{Topic: topic, TopicID: replicationMetadata(t, broker, topic).Topics[0].TopicID}}
	for i, offset := range offsets {
		asked := kmsg.NewFetchRequestTopicPartition()
		asked.Partition, asked.FetchOffset, asked.PartitionMaxBytes = int32(i), offset, 10<<20
		request.Topics[0].Partitions = append(request.Topics[0].Partitions, asked)
	}
	return request
}

func datapathProduce(t *testing.T, conn *harness.Conn, topic string, partition int32, batch []byte) {
	t.Helper()
	if err := kerr.ErrorForCode(conn.Produce(topic, partition, batch).ErrorCode); err != nil {
		t.Fatal(err)
	}
}

func datapathWantCode(t *testing.T, what string, code int16, want *kerr.Error) {
	t.Helper()
	if got := kerr.TypedErrorForCode(code); got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func TestDatapathFetchAtEveryVersion(t *testing.T) {
	t.Parallel()
	cluster := harness.SharedBroker(t)
	broker, topic := cluster.Broker(1), harness.CreateTopic(t, cluster, 5)
	conn := harness.Dial(t, broker.Addr)
	// Large batches are sent from their files and small ones are copied, in one answer.
	batches := [][]byte{harness.PlainBatch(strings.Repeat("a", 900_000)), harness.PlainBatch("b"), harness.PlainBatch(strings.Repeat("c", 40_000)), nil}
	for partition, batch := range batches[:3] {
		datapathProduce(t, conn, topic, int32(partition), batch)
	}
	for version := int16(4); version <= 18; version++ {
		request := datapathFetch(t, broker, version, topic, 0, 0, 0, 0, 7, 0)
		request.IsolationLevel = int8(version % 2)
		answers := harness.Call[*kmsg.FetchResponse](conn, request).Topics[0].Partitions
		for i, batch := range batches {
			const afterEpoch = 16 // the broker sets what comes before
			got := answers[i].RecordBatches
			if answers[i].ErrorCode != 0 || len(got) != len(batch) || (batch != nil && (!bytes.Equal(got[afterEpoch:], batch[afterEpoch:]) || answers[i].HighWatermark != 1)) {
				t.Errorf("v%d, partition %d: error %d, %d bytes of %d", version, i, answers[i].ErrorCode, len(got), len(batch))
			}
		}
		datapathWantCode(t, "past the end", answers[4].ErrorCode, kerr.OffsetOutOfRange)
		datapathWantCode(t, "no such partition", answers[5].ErrorCode, kerr.UnknownTopicOrPartition)
	}

	diverged := datapathFetch(t, broker, 17, topic, 5)
	diverged.Topics[0].Partitions[0].LastFetchedEpoch = 0
	if got := harness.Call[*kmsg.FetchResponse](conn, diverged).Topics[0].Partitions[0].DivergingEpoch; got.Epoch != 0 || got.EndOffset != 1 {
		t.Errorf("the diverging epoch is %+v", got)
	}
}

func TestDatapathIncrementalFetchWaitsAndNamesOnlyWhatChanged(t *testing.T) {
	t.Parallel()
	cluster := harness.SharedBroker(t)
	broker, topic := cluster.Broker(1), harness.CreateTopic(t, cluster, 3)
	consumer, producer := harness.Dial(t, broker.Addr), harness.Dial(t, broker.Addr)
	request := datapathFetch(t, broker, 17, topic, 0, 0, 0)
	request.SessionEpoch = 0
	opened := harness.Call[*kmsg.FetchResponse](consumer, request)
	if opened.SessionID == 0 || len(opened.Topics[0].Partitions) != 3 {
		t.Fatalf("the first answer is %+v", opened)
	}

	request.Topics, request.SessionID, request.SessionEpoch = nil, opened.SessionID, 1
	request.MaxWaitMillis = int32((2 * harness.Patience).Milliseconds())
	sent := consumer.Send(request)
	datapathProduce(t, producer, topic, 2, harness.PlainBatch("wake up"))
	answer, err := consumer.Receive(request, sent)
	if err != nil {
		t.Fatal(err)
	}
	if got := answer.(*kmsg.FetchResponse).Topics[0].Partitions; len(got) != 1 || got[0].Partition != 2 || !bytes.Contains(got[0].RecordBatches, []byte("wake up")) {
		t.Errorf("the incremental answer is %+v", got)
	}
	datapathWantCode(t, "an epoch used twice", harness.Call[*kmsg.FetchResponse](consumer, request).ErrorCode, kerr.InvalidFetchSessionEpoch)
	datapathWantCode(t, "another connection", harness.Call[*kmsg.FetchResponse](producer, request).ErrorCode, kerr.FetchSessionIDNotFound)
}

func TestDatapathKeepsClientsInTheirPlace(t *testing.T) {
	t.Parallel()
	cluster := harness.SharedBroker(t)
	broker, topic := cluster.Broker(1), harness.CreateTopic(t, cluster, 1)
	conn := harness.Dial(t, broker.Addr)
	for _, internal := range []string{"__consumer_offsets", "__transaction_state"} {
		datapathWantCode(t, internal, conn.Produce(internal, 0, harness.PlainBatch("forged")).ErrorCode, kerr.InvalidTopicException)
	}
	for _, version := range []int16{12, 17} {
		request := datapathFetch(t, broker, version, topic, 0)
		request.ReplicaID, request.ReplicaState.ID = 2, 2
		code := harness.Call[*kmsg.FetchResponse](conn, request).Topics[0].Partitions[0].ErrorCode
		datapathWantCode(t, "posing as a follower", code, kerr.ClusterAuthorizationFailed)
	}
}

func TestDatapathPipelinesWritesAndPointsToTheLeader(t *testing.T) {
	t.Parallel()
	cluster := harness.StartBrokers(t, 2, harness.BrokerOptions{Voters: 1, Set: replicationSteady})
	leader, follower := cluster.Broker(1), cluster.Broker(2)
	topic := replicationTopic(t, cluster, []int32{1, 2})
	replicationAwait(t, follower, topic, 1, 2)

	misdirected := harness.ProduceRequest(topic, 0, -1, harness.PlainBatch("misdirected"))
	misdirected.Version = 12
	asked := harness.Dial(t, follower.Addr)
	harness.Retry(t, "hints at the leader", func() error {
		produced := harness.Call[*kmsg.ProduceResponse](asked, misdirected)
		fetched := harness.Call[*kmsg.FetchResponse](asked, datapathFetch(t, follower, 17, topic, 0))
		if produced.Topics[0].Partitions[0].CurrentLeader.LeaderID != 1 || len(produced.Brokers) != 1 ||
			fetched.Topics[0].Partitions[0].CurrentLeader.LeaderID != 1 || len(fetched.Brokers) != 1 ||
			net.JoinHostPort(fetched.Brokers[0].Host, fmt.Sprint(fetched.Brokers[0].Port)) != leader.Addr {
			return fmt.Errorf("the answers are %+v and %+v", produced, fetched)
		}
		return nil
	})

	// No acks=all write can be answered, and yet all are appended; the acks=1 writes wait their turn.
	conn := harness.Dial(t, leader.Addr)
	datapathProduce(t, conn, topic, 0, harness.PlainBatch("first"))
	follower.Pause()
	var requests []*kmsg.ProduceRequest
	var ids []int32
	for i, value := range harness.Numbered("pipelined", 20) {
		requests = append(requests, harness.ProduceRequest(topic, 0, []int16{-1, 1}[i%2], harness.PlainBatch(value)))
		ids = append(ids, conn.Send(requests[i]))
	}
	versions := &kmsg.ApiVersionsRequest{}
	last := conn.Send(versions)
	harness.Eventually(t, "the last append", func() bool { return bytes.Contains(replicationLog(leader, topic), []byte("pipelined-19")) })
	seen := harness.Call[*kmsg.FetchResponse](harness.Dial(t, leader.Addr), datapathFetch(t, leader, 17, topic, 0)).Topics[0].Partitions[0]
	if seen.HighWatermark != 1 || bytes.Contains(seen.RecordBatches, []byte("pipelined")) {
		t.Errorf("a consumer sees what the follower lacks: %+v", seen)
	}
	follower.Resume()
	for i, request := range requests {
		answer, err := conn.Receive(request, ids[i])
		if err != nil {
			t.Fatal(err)
		}
		if got := answer.(*kmsg.ProduceResponse).Topics[0].Partitions[0]; got.ErrorCode != 0 || got.BaseOffset != int64(1+i) {
			t.Errorf("write %d got %+v", i, got)
		}
	}
	if _, err := conn.Receive(versions, last); err != nil {
		t.Fatal(err)
	}

	var below kadm.Offsets
	below.AddOffset(topic, 0, 5, -1)
	deleted, err := harness.NewAdmin(t, cluster).DeleteRecords(harness.Context(t), below)
	if got := deleted[topic][0]; err != nil || got.Err != nil || got.LowWatermark != 5 {
		t.Fatalf("deleting records gave %+v, %v", got, err)
	}
}

func TestDatapathSurvivesBadInput(t *testing.T) {
	t.Parallel()
	metrics := harness.FreeAddr(t)
	cluster := harness.StartBrokers(t, 1, harness.BrokerOptions{Args: func(int32) []string { return []string{"--metrics", metrics} }})
	broker, topic := cluster.Broker(1), harness.CreateTopic(t, cluster, 1)
	bystander := harness.Dial(t, broker.Addr)
	frame := func(body ...byte) []byte {
		return append(binary.BigEndian.AppendUint32(nil, uint32(len(body))), body...)
	}
	for logged, input := range map[string][]byte{
		"announces 104857601 bytes": binary.BigEndian.AppendUint32(nil, 100<<20+1),
		"announces -1 bytes":        {0xff, 0xff, 0xff, 0xff},
		"announces 1195725856":      []byte("GET / HTTP/1.1\r\n\r\n"),
		"malformed header":          frame(0, 3, 0),
		"API 9999":                  frame(0x27, 0x0f, 0, 0, 0, 0, 0, 1, 0xff, 0xff),
		"(Produce) version 2":       frame(0, 0, 0, 2, 0, 0, 0, 1, 0xff, 0xff),
		"malformed Produce v3":      frame(0, 0, 0, 3, 0, 0, 0, 1, 0xff, 0xff, 0xff, 0xff, 0, 1, 0, 0, 0, 0, 0x7f, 0xff, 0xff, 0xff),
	} {
		conn := harness.Dial(t, broker.Addr)
		if _, err := conn.Write(input); err != nil {
			t.Fatal(err)
		}
		conn.WaitClosed()
		broker.WaitLog("invalid request", logged)
	}

	corrupt := harness.PlainBatch("payment")
	corrupt[len(corrupt)-2] ^= 1
	datapathWantCode(t, "a bad CRC", bystander.Produce(topic, 0, corrupt).ErrorCode, kerr.CorruptMessage)
	broker.WaitLog("refused a batch", "CRC")
	silent := harness.Dial(t, broker.Addr)
	silent.Send(harness.ProduceRequest(topic, 0, 0, corrupt))
	silent.WaitClosed()

	before := harness.Scrape(t, metrics).Sum("go_memstats_alloc_bytes_total")
	for range 10 {
		conn := harness.Dial(t, broker.Addr)
		if _, err := conn.Write(binary.BigEndian.AppendUint32(nil, 100<<20)); err != nil {
			t.Fatal(err)
		}
		if err := conn.Conn.(*net.TCPConn).CloseWrite(); err != nil {
			t.Fatal(err)
		}
		conn.WaitClosed()
	}
	datapathProduce(t, bystander, topic, 0, harness.PlainBatch("unharmed"))
	harness.CheckInOrder(t, harness.ReadTopic(t, cluster, topic), []string{"unharmed"})

	scraped := harness.Scrape(t, metrics)
	if grown := scraped.Sum("go_memstats_alloc_bytes_total") - before; grown > 50<<20 {
		t.Errorf("announcing large frames made the broker allocate %.0f bytes", grown)
	}
	for _, m := range []struct {
		want   float64
		name   string
		labels []string
	}{
		{7, "weir_broker_connections_dropped_total", []string{"reason=invalid"}},
		{2, "weir_broker_errors_total", []string{"api=Produce", "error=CORRUPT_MESSAGE"}},
		{3, "weir_broker_request_seconds", []string{"api=Produce"}},
		{1, "weir_broker_produced_records_total", []string{"topic=" + topic}},
		{float64(len(replicationLog(broker, topic))), "weir_broker_log_bytes", []string{"topic=" + topic}},
		{1, "weir_broker_leaders", nil},
	} {
		if got := scraped.Sum(m.name, m.labels...); got != m.want {
			t.Errorf("%s%v is %v, want %v", m.name, m.labels, got, m.want)
		}
	}
	for _, path := range []string{"/healthz", "/readyz"} {
		if status, _ := harness.Get(t, "http://"+metrics+path); status != http.StatusOK {
			t.Errorf("%s answers %d", path, status)
		}
	}
}

func TestDatapathStartFailsWithOneClearLine(t *testing.T) {
	t.Parallel()
	running := harness.SharedBroker(t).Broker(1)
	for _, c := range []struct {
		flags []string
		code  int
		says  string
	}{
		{[]string{"--listen", running.Addr}, 1, "address already in use; stop the program that uses it, or change --listen"},
		{[]string{"--metrics", running.Addr}, 1, "change --metrics"},
		{[]string{"--data-dir", running.DataDir}, 1, fmt.Sprintf("in use by process %d: stop it", running.Pid())},
		{[]string{"--set", "num.partition=3"}, 2, "num.partition"},
		{[]string{"--set", "num.partitions"}, 2, "write NAME=VALUE"},
		{[]string{"--listen", "9092"}, 2, "write HOST:PORT"},
		{[]string{"--peers", "1=127.0.0.1:1"}, 2, "--peers needs --peer-listen"},
		{[]string{"--peers", "127.0.0.1:1"}, 2, "ID=HOST:PORT"},
	} {
		result := harness.Weir(t, slices.Concat([]string{"broker", "--id", "1", "--listen", "127.0.0.1:0", "--data-dir", t.TempDir()}, c.flags)...)
		if result.Code != c.code || strings.Count(result.Stderr, "\n") != 1 || !strings.Contains(result.Stderr, c.says) {
			t.Errorf("%v: status %d, and\n%s", c.flags, result.Code, result.Stderr)
		}
	}
}

func TestDatapathTidiesLogs(t *testing.T) {
	t.Parallel()
	cluster := harness.StartBrokers(t, 1, harness.BrokerOptions{Set: []string{"log.retention.check.interval.ms=50", "log.cleaner.backoff.ms=50"}})
	broker, admin := cluster.Broker(1), harness.NewAdmin(t, cluster)
	bySize := harness.CreateTopic(t, cluster, 1, "segment.bytes=1024", "retention.bytes=2048")
	byAge := harness.CreateTopic(t, cluster, 1, "retention.ms=60000")
	compacted := harness.CreateTopic(t, cluster, 1, "cleanup.policy=compact", "segment.ms=50", "delete.retention.ms=1", "min.cleanable.dirty.ratio=0")
	conn := harness.Dial(t, broker.Addr)
	send := func(topic string, at time.Time, key string, value []byte) {
		batch := harness.Batch{ProducerID: -1, Epoch: -1, Sequence: -1, Timestamp: at, Records: []*kgo.Record{{Key: []byte(key), Value: value}}}
		datapathProduce(t, conn, topic, 0, batch.Bytes())
	}
	for i := range 20 {
		send(bySize, time.Now(), "key", bytes.Repeat([]byte("x"), 900))
		send(byAge, time.Now().Add(-time.Hour), "key", []byte("old"))
		send(compacted, time.Now(), []string{"kept", "deleted"}[i%2], fmt.Append(nil, i))
	}
	send(compacted, time.Now(), "deleted", nil)

	harness.Retry(t, "retention and compaction", func() error {
		starts, err := admin.ListStartOffsets(harness.Context(t), bySize, byAge)
		if err != nil {
			return err
		}
		left := replicationLog(broker, compacted)
		if starts[bySize][0].Offset != 17 || starts[byAge][0].Offset != 20 || bytes.Count(left, []byte("kept")) != 1 || bytes.Contains(left, []byte("deleted")) {
			return fmt.Errorf("the logs start at %+v, and the compacted one holds %q", starts, left)
		}
		return nil
	})

	dirs, err := admin.DescribeBrokerLogDirs(harness.Context(t), 1, nil)
	if size := dirs[broker.DataDir].Topics[bySize][0].Size; err != nil || size != int64(len(replicationLog(broker, bySize))) {
		t.Errorf("DescribeLogDirs gives %d bytes, %v", size, err)
	}
	if _, err := admin.DeleteTopic(harness.Context(t), bySize); err != nil {
		t.Fatal(err)
	}
	harness.Eventually(t, "the topic's folder to go", func() bool {
		_, err := os.Stat(filepath.Join(broker.DataDir, bySize+"-0"))
		return os.IsNotExist(err)
	})
}
