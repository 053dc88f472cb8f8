package e2e

import (
	"bytes"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/test/harness"
)

func addressOf(host string, port int32) string {
	return net.JoinHostPort(host, strconv.Itoa(int(port)))
}

func addressesMetadata(conn *harness.Conn, version int16, topics ...string) *kmsg.MetadataResponse {
	request := &kmsg.MetadataRequest{Version: version, Topics: []kmsg.MetadataRequestTopic{}}
	for _, topic := range topics {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &topic})
	}
	return harness.Call[*kmsg.MetadataResponse](conn, request)
}

// addressesShown returns each broker's address as an endpoint shows it.
func addressesShown(t *testing.T, at harness.Endpoint) map[int32]string {
	conn := harness.Dial(t, at.Bootstrap()[0])
	defer conn.Close()
	shown := map[int32]string{}
	for _, b := range addressesMetadata(conn, 12).Brokers {
		shown[b.NodeID] = addressOf(b.Host, b.Port)
	}
	return shown
}

// addressesTaken reports whether another program took a broker's port while the sidecar was down.
func addressesTaken(sidecar *harness.Sidecar) bool {
	return sidecar.LogLines("remembered port is taken", "address already in use") != nil
}

func addressesFetch(version int16, topic kmsg.MetadataResponseTopic, partitions ...int32) *kmsg.FetchRequest {
	request := kmsg.NewPtrFetchRequest()
	request.Version, request.MaxBytes, request.SessionEpoch = version, 50<<20, -1
	request.Topics = []kmsg.FetchRequestTopic{{Topic: *topic.Topic, TopicID: topic.TopicID}}
	for _, partition := range partitions {
		p := kmsg.NewFetchRequestTopicPartition()
		p.Partition, p.PartitionMaxBytes = partition, 50<<20
		request.Topics[0].Partitions = append(request.Topics[0].Partitions, p)
	}
	return request
}

func TestAddressesAreTheSidecarsInEveryVersion(t *testing.T) {
	t.Parallel()
	harness.EachUpstream(t, func(t *testing.T, cluster *harness.Cluster) {
		topic := harness.CreateTopic(t, cluster, 1)
		sidecar := harness.StartSidecar(t, cluster, harness.SidecarOptions{Config: "advertise: localhost"})
		actual, ports := addressesShown(t, cluster), addressesShown(t, sidecar)
		conn := harness.Dial(t, sidecar.Addr)
		checked := map[kmsg.Key]bool{}
		check := func(key kmsg.Key, version int16, id int32, host string, port int32) {
			t.Helper()
			checked[key] = true
			if got := addressOf(host, port); got != ports[id] || host != "localhost" || strings.HasSuffix(actual[id], fmt.Sprint(":", port)) {
				t.Errorf("%s v%d shows broker %d at %s; its port is %s", key.Name(), version, id, got, ports[id])
			}
		}
		for _, api := range harness.Call[*kmsg.ApiVersionsResponse](conn, &kmsg.ApiVersionsRequest{}).ApiKeys {
			for key, version := kmsg.Key(api.ApiKey), api.MinVersion; version <= api.MaxVersion; version++ {
				switch key {
				case kmsg.Metadata:
					for _, b := range addressesMetadata(conn, version, topic).Brokers {
						check(key, version, b.NodeID, b.Host, b.Port)
					}
				case kmsg.DescribeCluster:
					for _, b := range harness.Call[*kmsg.DescribeClusterResponse](conn, &kmsg.DescribeClusterRequest{Version: version, EndpointType: 1}).Brokers {
						check(key, version, b.NodeID, b.Host, b.Port)
					}
				case kmsg.FindCoordinator:
					harness.Retry(t, "a coordinator", func() error {
						r := harness.Call[*kmsg.FindCoordinatorResponse](conn, &kmsg.FindCoordinatorRequest{Version: version, CoordinatorKey: topic, CoordinatorKeys: []string{topic}})
						found := append(r.Coordinators, kmsg.FindCoordinatorResponseCoordinator{NodeID: r.NodeID, Host: r.Host, Port: r.Port, ErrorCode: r.ErrorCode})[0]
						if found.ErrorCode == 0 {
							check(key, version, found.NodeID, found.Host, found.Port)
						}
						return kerr.ErrorForCode(found.ErrorCode)
					})
				case kmsg.DescribeConfigs:
					for id, addr := range actual {
						r := harness.Call[*kmsg.DescribeConfigsResponse](harness.Dial(t, ports[id]), &kmsg.DescribeConfigsRequest{
							Version: version, IncludeSynonyms: true,
							Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: fmt.Sprint(id)}},
						})
						if checked[key] = len(r.Resources[0].Configs) > 0; bytes.Contains(r.AppendTo(nil), []byte(addr)) {
							t.Errorf("DescribeConfigs v%d shows %s", version, addr)
						}
					}
				}
			}
		}
		for _, key := range []kmsg.Key{kmsg.Metadata, kmsg.DescribeCluster, kmsg.FindCoordinator, kmsg.DescribeConfigs} {
			if !checked[key] {
				t.Errorf("%s was not checked", key.Name())
			}
		}
	})
}

func TestAddressesOfABrokerThatJoinsLater(t *testing.T) {
	t.Parallel()
	fake, brokers := harness.StartFake(t, kfake.NumBrokers(1)), harness.StartBrokers(t, 1, harness.BrokerOptions{Voters: 1})
	for cluster, join := range map[*harness.Cluster]func(){
		fake:    func() { _, _, _ = fake.Fake.AddNode(-1, 0) },
		brokers: func() { brokers.AddBroker() },
	} {
		sidecar := harness.StartSidecar(t, cluster, harness.SidecarOptions{})
		addressesShown(t, sidecar)
		join()
		harness.Eventually(t, "the new broker shows", func() bool { return len(addressesShown(t, sidecar)) == 2 })
		for id, addr := range addressesShown(t, sidecar) {
			if slices.Contains(cluster.Bootstrap(), addr) {
				t.Errorf("%s: broker %d is shown at its real address", cluster.Kind, id)
			}
		}
		topic := harness.CreateTopic(t, sidecar, 8)
		records := harness.Records(topic, harness.Numbered("record", 8)...)
		for i, record := range records {
			record.Partition = int32(i)
		}
		harness.Sarama.Producer(t, sidecar, harness.ProducerOptions{}).Send(records...)
		harness.CheckOnce(t, harness.ReadTopic(t, sidecar, topic), harness.Numbered("record", 8))
	}
}

func TestAddressesStayHiddenWhenALeaderMoves(t *testing.T) {
	t.Parallel()
	cluster := harness.StartFake(t, kfake.NumBrokers(2))
	topic := harness.CreateTopic(t, cluster, 2)
	sidecar := harness.StartSidecar(t, cluster, harness.SidecarOptions{Policies: map[string]string{}})
	move := func(partition, to int32) {
		if err := cluster.Fake.MoveTopicPartition(topic, partition, to); err != nil {
			t.Fatal(err)
		}
	}
	move(0, 0)
	move(1, 0)
	ports := addressesShown(t, sidecar)
	conn := harness.Dial(t, ports[0])
	described := addressesMetadata(conn, 12, topic).Topics[0]
	large := strings.Repeat("x", 300<<10)
	conn.Produce(topic, 1, harness.PlainBatch(large))
	move(0, 1)

	request := harness.ProduceRequest(topic, 0, -1, harness.PlainBatch("moved"))
	request.Version = 10
	for _, b := range harness.Call[*kmsg.ProduceResponse](conn, request).Brokers {
		t.Errorf("Produce names %s", addressOf(b.Host, b.Port))
	}
	small := harness.Call[*kmsg.FetchResponse](conn, addressesFetch(16, described, 0))
	if len(small.Brokers) == 0 || small.Topics[0].Partitions[0].CurrentLeader.LeaderID != 1 {
		t.Errorf("the hint is gone: %+v", small)
	}
	for _, b := range small.Brokers {
		if addressOf(b.Host, b.Port) != ports[b.NodeID] {
			t.Errorf("Fetch names %s", addressOf(b.Host, b.Port))
		}
	}
	streamed := harness.Call[*kmsg.FetchResponse](conn, addressesFetch(17, described, 0, 1))
	if encoded := streamed.AppendTo(nil); bytes.Contains(encoded, []byte("127.0.0.1")) || !bytes.Contains(encoded, []byte(large)) {
		t.Errorf("a streamed Fetch names %v, or lacks its record", streamed.Brokers)
	}
}

func TestAddressesOfThreeCoordinatorsWithOneFailing(t *testing.T) {
	t.Parallel()
	cluster := harness.StartFake(t)
	failed := kmsg.FindCoordinatorResponseCoordinator{
		Key: "b", NodeID: -1, Port: -1, ErrorCode: kerr.CoordinatorNotAvailable.Code, ErrorMessage: kmsg.StringPtr("loading"),
	}
	cluster.Fake.ControlKey(kmsg.FindCoordinator.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		return &kmsg.FindCoordinatorResponse{Version: 4, Coordinators: []kmsg.FindCoordinatorResponseCoordinator{
			{Key: "a", NodeID: 0, Host: "real", Port: 1}, failed, {Key: "c", NodeID: 2, Host: "real", Port: 1},
		}}, nil, true
	})
	sidecar := harness.StartSidecar(t, cluster, harness.SidecarOptions{})
	got := harness.Call[*kmsg.FindCoordinatorResponse](harness.Dial(t, sidecar.Addr),
		&kmsg.FindCoordinatorRequest{Version: 4, CoordinatorKeys: []string{"a", "b", "c"}}).Coordinators
	ports := addressesShown(t, sidecar)
	if len(got) != 3 || addressOf(got[0].Host, got[0].Port) != ports[0] || addressOf(got[2].Host, got[2].Port) != ports[2] {
		t.Fatalf("got %+v, with the ports %v", got, ports)
	}
	if b := got[1]; b.Host != "" || b.Port != -1 || b.NodeID != -1 || b.ErrorCode != failed.ErrorCode || *b.ErrorMessage != "loading" {
		t.Errorf("the failed answer became %+v", b)
	}
}

func TestAddressesSurviveARestartUnderRunningClients(t *testing.T) {
	t.Parallel()
	harness.EachUpstream(t, func(t *testing.T, cluster *harness.Cluster) {
		topic := harness.CreateTopic(t, cluster, 1)
		sidecar := harness.StartSidecar(t, cluster, harness.SidecarOptions{})
		producers := []harness.Producer{
			harness.FranzIdempotent.Producer(t, sidecar, harness.ProducerOptions{}), harness.Sarama.Producer(t, sidecar, harness.ProducerOptions{}),
		}
		consumer := harness.NewClient(t, sidecar, kgo.ConsumeTopics(topic))
		want := harness.Numbered("record", 4)
		before := addressesShown(t, sidecar)
		var got []*kgo.Record
		for i, value := range want {
			if i == 2 {
				sidecar.Restart()
			}
			harness.MustSend(t, producers[i%2], topic, value)
			for ctx := harness.Context(t); len(got) <= i && ctx.Err() == nil; {
				got = append(got, consumer.PollFetches(ctx).Records()...)
			}
		}
		harness.CheckInOrder(t, got, want)
		if after := addressesShown(t, sidecar); !maps.Equal(before, after) && !addressesTaken(sidecar) {
			t.Errorf("the ports were %v and are %v", before, after)
		}
	})
}

func TestAddressesInAnExhaustedRangeGiveNothingAway(t *testing.T) {
	t.Parallel()
	cluster, only := harness.StartFake(t), harness.FreeAddr(t)
	_, port, _ := net.SplitHostPort(only)
	sidecar := harness.StartSidecar(t, cluster, harness.SidecarOptions{Config: "broker_ports: " + port})
	got := slices.Sorted(maps.Values(addressesShown(t, sidecar)))
	if want := slices.Sorted(slices.Values([]string{only, sidecar.Addr, sidecar.Addr})); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	sidecar.WaitLog("broker_ports", "exhausted", "widen")
	if n := sidecar.Metrics().Sum("weir_brokers_without_port"); n != 2 {
		t.Errorf("%v brokers lack a port, want 2", n)
	}

	// Once its broker has left, the port goes to one that has none.
	for id, addr := range addressesShown(t, sidecar) {
		if addr == only {
			if err := cluster.Fake.RemoveNode(id); err != nil {
				t.Fatal(err)
			}
		}
	}
	harness.Eventually(t, "the port is used again", func() bool {
		shown := slices.Collect(maps.Values(addressesShown(t, sidecar)))
		return len(shown) == 2 && slices.Contains(shown, only)
	})
}

func TestVersionsFromTheFutureAreCutDown(t *testing.T) {
	t.Parallel()
	cluster := harness.StartFake(t)
	topic := harness.CreateTopic(t, cluster, 1)
	offered := harness.Call[*kmsg.ApiVersionsResponse](harness.Dial(t, cluster.Bootstrap()[0]), &kmsg.ApiVersionsRequest{}).ApiKeys
	for i, api := range offered {
		if api.MaxVersion == kmsg.RequestForKey(api.ApiKey).MaxVersion() { // the fake must serve what is left after the cut
			offered[i].MaxVersion += 5
		}
	}
	offered = append(offered, kmsg.ApiVersionsResponseApiKey{ApiKey: 500, MaxVersion: 3})
	cluster.Fake.ControlKey(kmsg.ApiVersions.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		cluster.Fake.KeepControl()
		return &kmsg.ApiVersionsResponse{Version: request.GetVersion(), ApiKeys: offered}, nil, true
	})
	sidecar := harness.StartSidecar(t, cluster, harness.SidecarOptions{})

	conn := harness.Dial(t, sidecar.Addr)
	refusal, err := conn.Receive(&kmsg.ApiVersionsRequest{}, conn.Send(&kmsg.ApiVersionsRequest{Version: 99}))
	if err != nil || refusal.(*kmsg.ApiVersionsResponse).ErrorCode != kerr.UnsupportedVersion.Code {
		t.Fatalf("ApiVersions v99 got %+v, %v", refusal, err)
	}
	for _, api := range harness.Call[*kmsg.ApiVersionsResponse](conn, &kmsg.ApiVersionsRequest{}).ApiKeys {
		if request := kmsg.RequestForKey(api.ApiKey); request == nil || api.MaxVersion > request.MaxVersion() {
			t.Errorf("the sidecar offers %+v", api)
		}
	}
	harness.MustSend(t, harness.FranzIdempotent.Producer(t, sidecar, harness.ProducerOptions{}), topic, "franz")
	harness.MustSend(t, harness.Sarama.Producer(t, sidecar, harness.ProducerOptions{}), topic, "sarama")
	harness.CheckInOrder(t, harness.ReadTopic(t, sidecar, topic), []string{"franz", "sarama"})
}

func TestSilentWritesLeaveNoStrayAnswer(t *testing.T) {
	t.Parallel()
	harness.EachUpstream(t, func(t *testing.T, cluster *harness.Cluster) {
		writes := 10_000
		if cluster.Kind == harness.KindFake {
			writes = 2_000 // still more than may be in flight
		}
		upgraded, untouched := harness.CreateTopic(t, cluster, 1), harness.CreateTopic(t, cluster, 1)
		sidecar := harness.StartSidecar(t, cluster, harness.SidecarOptions{Policies: map[string]string{
			"test.yaml": "team: test\nrules:\n  - topics: ['" + upgraded + "']\n    retry: {deadline: 25s}\n",
		}})
		for _, topic := range []string{upgraded, untouched} {
			conn, want := harness.Dial(t, sidecar.Addr), harness.Numbered("record", writes)
			for _, value := range want {
				conn.Send(harness.ProduceRequest(topic, 0, 0, harness.PlainBatch(value)))
			}
			metadata := &kmsg.MetadataRequest{Version: 12, Topics: []kmsg.MetadataRequestTopic{{Topic: &topic}}}
			id := conn.Send(metadata)
			for n := writes / 10; n <= writes; n += writes / 10 { // a slow cluster is no hang
				harness.Eventually(t, "more writes are delivered", func() bool {
					return sidecar.Metrics().Sum("weir_delivered_records_total", "topic="+topic) >= float64(n)
				})
			}
			if _, err := conn.Receive(metadata, id); err != nil { // which demands that the next answer is its own
				t.Fatal(err)
			}
			harness.CheckInOrder(t, harness.WaitRecords(t, cluster, topic, writes), want)
		}
	})
}
