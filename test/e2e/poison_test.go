package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/test/harness"
)

// poisonStage is a topic of 20 records in each partition, behind a sidecar that watches one group.
type poisonStage struct {
	t       *testing.T
	cluster *harness.Cluster
	sidecar *harness.Sidecar
	library groupLibrary
	groupSpec
	rule   string
	values []string

	mu      sync.Mutex
	handled map[string]bool
}

var poisonBroker harness.Shared

func newPoisonStage(t *testing.T, library, onPoison, compression string, partitions int32) *poisonStage {
	cluster := poisonBroker.Get(t, func(t testing.TB) *harness.Cluster {
		return harness.StartBrokers(t, 1, harness.BrokerOptions{Set: groupBrokerSettings(groupLongSession)})
	})
	s := &poisonStage{t: t, cluster: cluster, library: groupLibraries[library], handled: map[string]bool{}}
	s.group, s.topic, s.clientID = harness.UniqueName(t), harness.CreateTopic(t, cluster, partitions), "ledger"
	s.rule = fmt.Sprintf("consumer: {groups: [%s], max_deliveries: 2, on_poison: %s}", s.group, onPoison)
	s.sidecar = harness.StartSidecar(t, cluster, harness.SidecarOptions{Rule: s.rule})
	s.to, s.session = s.sidecar, groupLongSession
	conn := harness.Dial(t, cluster.Bootstrap()[0])
	for partition := range partitions {
		values := harness.Numbered(fmt.Sprint("p", partition), 20)
		s.values = append(s.values, values...)
		for batch := range slices.Chunk(harness.Records(s.topic, values...), 10) {
			conn.Produce(s.topic, partition, harness.Batch{ProducerID: -1, Epoch: -1, Sequence: -1, Compression: compression, Records: batch}.Bytes())
		}
	}
	return s
}

// run starts the consumer once, and reports whether it crashed before done came true.
func (s *poisonStage) run(crashesOn func(value string) bool, done func() bool) (crashed bool) {
	s.t.Helper()
	spec := s.groupSpec
	spec.handle = func(value string) bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		if crashed = crashed || crashesOn(value); !crashed {
			s.handled[value] = true
		}
		return !crashed
	}
	member := startGroupMember(s.t, s.library, spec)
	harness.Eventually(s.t, "the consumer to crash or finish", func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return crashed || done()
	})
	member.stop()
	return crashed
}

// restartUntil starts the consumer again after each crash.
func (s *poisonStage) restartUntil(crashesOn func(value string) bool, done func() bool) {
	s.t.Helper()
	for crashes := 0; s.run(crashesOn, done) && !done(); crashes++ {
		if crashes == 30 {
			s.t.Fatalf("the consumer is still crashing, and has handled %d records", len(s.handled))
		}
	}
}

func (s *poisonStage) logged(text string) func() bool {
	return func() bool { return len(s.sidecar.LogLines(text)) > 0 }
}

type poisonLetter struct {
	Reason, Group, Value, Error string
	Partition                   int32
	Offset                      int64
}

func (s *poisonStage) letters() (letters []poisonLetter) {
	s.t.Helper()
	for _, line := range s.sidecar.DLQ("export").Lines() {
		var letter poisonLetter
		if err := json.Unmarshal([]byte(line), &letter); err != nil {
			s.t.Fatal(err)
		}
		letters = append(letters, letter)
	}
	return letters
}

func TestPoisonRecordIsSetAsideAndTheRestHandled(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		library, compression string
		partitions           int32
	}{{"franz-cooperative", "", 1}, {"franz-kip848", "zstd", 3}, {"sarama", "", 3}, {"sarama", "gzip", 1}} {
		t.Run(fmt.Sprint(c.library, "-", c.compression, c.partitions), func(t *testing.T) {
			t.Parallel()
			s := newPoisonStage(t, c.library, "dead_letter", c.compression, c.partitions)
			isPoison := func(value string) bool { return value == "p0-7" }
			s.restartUntil(isPoison, s.logged("keeps starting at one offset"))
			s.sidecar.Restart() // the pod goes down with its service
			s.restartUntil(isPoison, func() bool { return len(s.handled) == len(s.values)-1 })

			got := s.letters()
			if len(got) != 1 || got[0].Value != "p0-7" || got[0].Offset != 7 || got[0].Reason != "poison" || got[0].Group != s.group {
				t.Errorf("the dead letters are %+v", got)
			}
			s.group, s.clientID, s.handled = harness.UniqueName(t), "audit", map[string]bool{}
			s.run(func(string) bool { return false }, func() bool { return len(s.handled) == len(s.values) })
		})
	}
}

func TestPoisonCountsFollowAPartitionBetweenSidecars(t *testing.T) {
	t.Parallel()
	redis := harness.StartRedis(t)
	s := newPoisonStage(t, "franz-eager", "dead_letter", "", 1)
	events := make(chan string, 100)
	hook := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		events <- string(body)
	}))
	defer hook.Close()
	options := harness.SidecarOptions{Rule: s.rule + "\nnotify: {url: '" + hook.URL + "'}", Config: "store: {redis: '" + redis.URL + "', namespace: ledger}"}
	pods := []*harness.Sidecar{harness.StartSidecar(t, s.cluster, options), harness.StartSidecar(t, s.cluster, options)}

	crashes := 0
	for ; crashes < 10; crashes++ {
		s.sidecar, s.to = pods[crashes%2], pods[crashes%2]
		if !s.run(func(value string) bool { return value == "p0-7" }, func() bool { return len(s.handled) == 19 }) {
			break
		}
	}
	if got := s.letters(); crashes > 4 || len(got) != 1 || got[0].Offset != 7 {
		t.Errorf("after %d crashes the dead letters are %+v", crashes, got)
	}
	heard := ""
	harness.Eventually(t, "the webhook to hear of the alert and the dead letter", func() bool {
		for len(events) > 0 {
			heard += <-events
		}
		return strings.Contains(heard, `"consumer_stuck"`) && strings.Contains(heard, `"reason":"poison"`)
	})
}

func TestPoisonSickConsumerCostsOneRecord(t *testing.T) {
	t.Parallel()
	for _, library := range []string{"franz-eager", "sarama"} {
		t.Run(library, func(t *testing.T) {
			t.Parallel()
			s := newPoisonStage(t, library, "dead_letter", "", 2)
			always := func(string) bool { return true }
			s.restartUntil(always, s.logged("it is sick"))
			for range 3 {
				s.run(always, func() bool { return false })
			}
			if got, sick := s.letters(), s.sidecar.Metrics().Sum("weir_consumer_stuck_partitions", "kind=consumer_sick"); len(got) != 1 || sick == 0 {
				t.Errorf("%v partitions count as sick, and the dead letters are %+v", sick, got)
			}
			s.run(func(string) bool { return false }, func() bool { return len(s.handled) == len(s.values)-1 }) // it has been mended
		})
	}
}

func TestPoisonIdleRestartsCountForNothing(t *testing.T) {
	t.Parallel()
	s := newPoisonStage(t, "franz-eager", "dead_letter", "", 1)
	never, admin := func(string) bool { return false }, harness.NewAdmin(t, s.cluster)
	s.run(never, func() bool {
		offsets, _ := admin.FetchOffsets(t.Context(), s.group)
		return offsets[s.topic][0].At == 20
	})
	// The relay shows when a start has got as far as its fetches.
	fetches, relay := make(chan struct{}, 1000), harness.StartRelay(t, s.sidecar)
	relay.Intercept(func(r harness.Request) harness.Fault {
		if r.Key == kmsg.Fetch && len(fetches) < cap(fetches) {
			fetches <- struct{}{}
		}
		return harness.Pass
	})
	s.to = relay
	for i := range 6 {
		s.library = groupLibraries[[]string{"franz-eager", "sarama"}[i%2]]
		before := len(fetches)
		s.run(never, func() bool { return len(fetches) >= before+2 })
	}
	harness.Dial(t, s.cluster.Bootstrap()[0]).Produce(s.topic, 0, harness.PlainBatch("late"))
	s.run(never, func() bool { return s.handled["late"] })
	if alerts := s.sidecar.Metrics().Sum("weir_consumer_alerts_total"); alerts != 0 || s.sidecar.Pending() != 0 {
		t.Errorf("%v alerts, and the dead letters are %+v", alerts, s.letters())
	}
}

func TestPoisonAlertAloneSetsNothingAside(t *testing.T) {
	t.Parallel()
	s := newPoisonStage(t, "franz-eager", "alert", "", 1)
	for starts := 1; starts <= 6; starts++ {
		s.run(func(value string) bool { return value == "p0-7" }, func() bool { return false })
		if got, want := s.sidecar.Metrics().Sum("weir_consumer_alerts_total", "kind=consumer_stuck"), min(starts/3, 1); got != float64(want) {
			t.Fatalf("%v alerts after %d starts, want %d", got, starts, want)
		}
	}
	if got := s.letters(); len(got) != 0 {
		t.Errorf("the dead letters are %+v", got)
	}
}

func TestPoisonIsLeftAloneWhenGroupsShareAClientID(t *testing.T) {
	t.Parallel()
	s := newPoisonStage(t, "franz-eager", "dead_letter", "", 1)
	other := harness.NewClient(t, s.sidecar, kgo.ClientID(s.clientID), kgo.ConsumerGroup(harness.UniqueName(t)), kgo.ConsumeTopics(s.topic))
	other.PollFetches(harness.Context(t))
	for range 6 {
		s.run(func(string) bool { return true }, func() bool { return false })
	}
	if s.sidecar.WaitLog("give each group its own client.id"); s.sidecar.Pending() != 0 {
		t.Errorf("the dead letters are %+v", s.letters())
	}
}

func TestPoisonReportedByAService(t *testing.T) {
	t.Parallel()
	s := newPoisonStage(t, "", "alert", "", 1)
	topic := harness.CreateTopic(t, s.cluster, 1)
	harness.Dial(t, s.cluster.Bootstrap()[0]).Produce(topic, 0, harness.PlainBatch("1", "oops", "3"))
	service := harness.Start(t, harness.Command{
		Path: harness.Build(t, "./examples/report-failures"),
		Args: []string{"-bootstrap", s.sidecar.Addr, "-admin", s.sidecar.Admin, "-topic", topic, "-group", s.group},
	})
	service.WaitStdout("added 1\nreported \"oops\"\nadded 3\n", 1)

	for _, c := range []struct {
		fields, want string
		status       int
	}{
		{`"partition": 0, "offset": 1`, `{"duplicate":true}`, http.StatusOK},
		{`"partition": 0, "offset": 99`, "at offset 99", http.StatusNotFound},
		{`"partition": 1, "offset": 0`, "of partition 1", http.StatusNotFound},
		{`"partition": 0`, "a report needs", http.StatusBadRequest},
		{`"partition": 0, "ofset": 1`, "ofset", http.StatusBadRequest},
	} {
		body := fmt.Sprintf(`{"group": %q, "topic": %q, "error": "again", %s}`, s.group, topic, c.fields)
		resp, err := http.Post("http://"+s.sidecar.Admin+"/api/v1/dlq/failures", "application/json", strings.NewReader(body))
		if err != nil {
			t.Fatal(err)
		}
		answer, _ := io.ReadAll(resp.Body)
		if resp.Body.Close(); resp.StatusCode != c.status || !strings.Contains(string(answer), c.want) {
			t.Errorf("%s got %s %s, want %d and %q", c.fields, resp.Status, answer, c.status, c.want)
		}
	}
	if got := s.letters(); len(got) != 1 || got[0].Value != "oops" || got[0].Offset != 1 || !strings.Contains(got[0].Error, "invalid syntax") {
		t.Errorf("the dead letters are %+v", got)
	}
}

func TestPoisonIsNotSetAsideWhileTheStoreIsDown(t *testing.T) {
	t.Parallel()
	redis := harness.StartRedis(t)
	s := newPoisonStage(t, "franz-eager", "dead_letter", "", 1)
	s.sidecar = harness.StartSidecar(t, s.cluster, harness.SidecarOptions{Rule: s.rule, Config: "store: {redis: '" + redis.URL + "', namespace: ledger}"})
	s.to = s.sidecar
	isPoison := func(value string) bool { return value == "p0-7" }
	s.restartUntil(isPoison, s.logged("keeps starting at one offset"))

	redis.Kill()
	s.restartUntil(isPoison, s.logged("cannot store a poison record"))
	for range 2 {
		s.run(isPoison, func() bool { return s.handled["p0-8"] })
	}
	if s.handled["p0-8"] || !s.handled["p0-6"] {
		t.Fatalf("with no store, the consumer must get as far as the poison record and no further; it has handled %v", s.handled)
	}

	redis.Restart()
	s.sidecar.WaitLog("redis is available again")
	s.restartUntil(isPoison, func() bool { return len(s.handled) == len(s.values)-1 })
	if got := s.letters(); len(got) != 1 || got[0].Value != "p0-7" {
		t.Errorf("the dead letters are %+v", got)
	}
}

func TestPoisonSearchLeavesRoomForOtherPartitions(t *testing.T) {
	t.Parallel()
	s := newPoisonStage(t, "franz-eager", "dead_letter", "", 2)
	direct := harness.Dial(t, s.cluster.Bootstrap()[0])
	for range 32 { // more than one answer holds
		direct.Produce(s.topic, 0, harness.PlainBatch(strings.Repeat("x", 64<<10)))
	}
	conn := harness.Dial(t, addressesShown(t, s.sidecar)[1])
	fetch := func(offsets ...int64) []kmsg.FetchResponseTopicPartition {
		request := kmsg.NewPtrFetchRequest()
		request.Version, request.Topics = 11, []kmsg.FetchRequestTopic{{Topic: s.topic}}
		for index, offset := range offsets {
			p := kmsg.NewFetchRequestTopicPartition()
			p.Partition, p.FetchOffset, p.PartitionMaxBytes = int32(index), offset, 1<<20
			request.Topics[0].Partitions = append(request.Topics[0].Partitions, p)
		}
		return harness.Call[*kmsg.FetchResponse](conn, request).Topics[0].Partitions
	}
	for range 3 { // the last start is served one record alone
		backPressureJoin(t, conn, s.group, s.topic)
		fetch(0)
	}
	direct.Produce(s.topic, 1, harness.PlainBatch(strings.Repeat("y", 128<<10)))
	if got := fetch(1, 20); len(got[0].RecordBatches) > 0 || len(got[1].RecordBatches) < 128<<10 {
		t.Errorf("while a suspect awaits its commit, its partition is served %d bytes and the other %d", len(got[0].RecordBatches), len(got[1].RecordBatches))
	}
}
