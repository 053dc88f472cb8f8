package dev_test

import (
	"errors"
	"net"
	"net/http"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/dev"
	"github.com/weirmq/weir/test/harness"
)

type endpoint []string

func (e endpoint) Bootstrap() []string { return e }

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func start(t *testing.T, options dev.Options) *dev.Stack {
	t.Helper()
	options.Dir = t.TempDir()
	stack, err := dev.Start(t.Context(), options)
	check(t, err)
	t.Cleanup(func() { check(t, stack.Close()) })
	return stack
}

func freePort(t *testing.T) int {
	_, port, _ := net.SplitHostPort(harness.FreeAddr(t))
	return must(strconv.Atoi(port))
}

// It does not run in parallel, since it counts what the whole process holds.
func TestStacksRunSideBySideAndLeaveNothing(t *testing.T) {
	files := func() int {
		open, _ := os.ReadDir("/proc/self/fd") // none where there is no such folder
		return len(open)
	}
	check(t, start(t, dev.Options{Brokers: 1}).Close()) // for what the runtime opens once
	goroutines, open := runtime.NumGoroutine(), files()
	t.Run("stacks", func(t *testing.T) {
		var running sync.WaitGroup
		for i := range 4 {
			running.Go(func() {
				t.Run(strconv.Itoa(i), func(t *testing.T) {
					stack := start(t, dev.Options{Brokers: 1, NoSidecar: i%2 == 0})
					harness.CreateNamedTopic(t, endpoint{stack.Addr()}, "same", 1, 1)
					check(t, stack.Inject(dev.Fault{Delay: time.Millisecond}))
					harness.MustSend(t, harness.FranzIdempotent.Producer(t, endpoint{stack.Addr()}, harness.ProducerOptions{}), "same", t.Name())
					harness.CheckInOrder(t, harness.ReadTopic(t, endpoint{stack.Addr()}, "same"), []string{t.Name()})
				})
			})
		}
		running.Wait()
	})
	harness.Eventually(t, "goroutines and files to be gone", func() bool { return runtime.NumGoroutine() <= goroutines && files() <= open })
}

func TestFaultsOfRequests(t *testing.T) {
	t.Parallel()
	port := freePort(t)
	stack := start(t, dev.Options{NoSidecar: true, BrokerPorts: []int{port}})
	at := endpoint{"127.0.0.1:" + strconv.Itoa(port)}
	if stack.Addr() != at[0] {
		t.Fatalf("the broker is at %s", stack.Addr())
	}
	holds := func(t *testing.T, topic string, values ...string) {
		t.Helper()
		if got := harness.Values(harness.ReadTopic(t, at, topic)); !slices.Equal(got, values) {
			t.Errorf("the topic holds %q, and not %q", got, values)
		}
	}
	write := func(topic, value string) *kmsg.ProduceRequest {
		return harness.ProduceRequest(topic, 0, -1, harness.PlainBatch(value))
	}
	run := func(name string, fault dev.Fault, test func(t *testing.T, conn *harness.Conn, topic string)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			fault.Topic = harness.CreateTopic(t, at, 1)
			check(t, stack.Inject(fault))
			test(t, harness.Dial(t, at[0]), fault.Topic)
		})
	}

	run("an error spares other topics, and ends with its count", dev.Fault{Error: "not_enough_replicas", Count: 1}, func(t *testing.T, conn *harness.Conn, topic string) {
		other := harness.CreateTopic(t, at, 1)
		both := write(topic, "refused")
		both.Topics = append(both.Topics, write(other, "spared").Topics...)
		codes := map[string]int16{}
		for _, result := range harness.Call[*kmsg.ProduceResponse](conn, both).Topics {
			codes[result.Topic] = result.Partitions[0].ErrorCode
		}
		if len(codes) != 2 || codes[topic] != kerr.NotEnoughReplicas.Code || codes[other] != 0 {
			t.Errorf("got %v", codes)
		}
		conn.Produce(topic, 0, harness.PlainBatch("later"))
		holds(t, topic, "later")
		holds(t, other, "spared")
	})
	run("an error finds a topic by its ID", dev.Fault{Error: "29"}, func(t *testing.T, _ *harness.Conn, topic string) {
		err := harness.NewClient(t, at).ProduceSync(t.Context(), &kgo.Record{Topic: topic}).FirstErr()
		if !errors.Is(err, kerr.TopicAuthorizationFailed) {
			t.Errorf("got %v", err)
		}
	})
	run("an error closes an acks=0 connection", dev.Fault{Error: "NOT_LEADER_OR_FOLLOWER"}, func(t *testing.T, conn *harness.Conn, topic string) {
		conn.Send(harness.ProduceRequest(topic, 0, 0, harness.PlainBatch("refused")))
		conn.WaitClosed()
		holds(t, topic)
	})
	run("an error after the write", dev.Fault{Error: "REQUEST_TIMED_OUT", AfterWrite: true}, func(t *testing.T, conn *harness.Conn, topic string) {
		if code := conn.Produce(topic, 0, harness.PlainBatch("written")).ErrorCode; code != kerr.RequestTimedOut.Code {
			t.Errorf("got %d", code)
		}
		holds(t, topic, "written")
	})
	run("an error for consumers", dev.Fault{Error: "TOPIC_AUTHORIZATION_FAILED", Fetch: true, Count: 1}, func(t *testing.T, conn *harness.Conn, topic string) {
		conn.Produce(topic, 0, harness.PlainBatch("written"))
		consumer := harness.NewClient(t, at, kgo.ConsumeTopics(topic))
		if fetches := consumer.PollFetches(t.Context()); !errors.Is(fetches.Err(), kerr.TopicAuthorizationFailed) || fetches.NumRecords() > 0 {
			t.Errorf("got %v", fetches.Err())
		}
		if fetches := consumer.PollFetches(t.Context()); fetches.NumRecords() != 1 {
			t.Errorf("afterwards: %v", fetches.Err())
		}
	})
	run("a lost response", dev.Fault{LoseResponse: true}, func(t *testing.T, conn *harness.Conn, topic string) {
		if _, err := conn.Try(write(topic, "written")); err == nil {
			t.Error("there was a response")
		}
		holds(t, topic, "written")
	})
	const pause = 200 * time.Millisecond
	run("a delay", dev.Fault{Delay: pause}, func(t *testing.T, conn *harness.Conn, topic string) {
		began := time.Now()
		conn.Produce(topic, 0, harness.PlainBatch("late"))
		if took := time.Since(began); took < pause {
			t.Errorf("it took %v", took)
		}
	})
	run("a throttle responds first, and then reads nothing", dev.Fault{Throttle: dev.MaxPause}, func(t *testing.T, conn *harness.Conn, topic string) {
		first := write(topic, "first")
		id := conn.Send(first)
		conn.Send(write(topic, "muted"))
		response, err := conn.Receive(first, id)
		check(t, err)
		if got := response.(*kmsg.ProduceResponse).ThrottleMillis; int64(got) != dev.MaxPause.Milliseconds() {
			t.Errorf("the throttle time is %d", got)
		}
		harness.Dial(t, at[0]).Produce(topic, 0, harness.PlainBatch("another connection"))
		holds(t, topic, "first", "another connection")
	})

	t.Run("bad input", func(t *testing.T) {
		for want, fault := range map[string]dev.Fault{
			"exactly one": {Delay: time.Second, LoseResponse: true}, "from 1ms": {Delay: -1}, "no broker 2": {LoseResponse: true, Broker: 2},
			`did you mean "NOT_ENOUGH_REPLICAS"`: {Error: "NOT_ENOUGH_REPLICA"}, "not one of Kafka's": {Error: "0"}, "not a topic's name": {Error: "19", Topic: "a*"},
		} {
			if err := stack.Inject(fault); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%+v: got %v", fault, err)
			}
		}
		if _, err := dev.Start(t.Context(), dev.Options{Dir: t.TempDir(), BrokerPorts: []int{port}}); err == nil || !strings.Contains(err.Error(), at[0]) {
			t.Errorf("a fixed port that is taken: %v", err)
		}
		request := must(http.NewRequest(http.MethodPost, "http://"+stack.AdminAddr()+dev.ClearPath, nil))
		request.Header.Set("Sec-Fetch-Site", "cross-site")
		response, err := http.DefaultClient.Do(request)
		check(t, err)
		defer response.Body.Close()
		if response.StatusCode != http.StatusForbidden {
			t.Errorf("another site's page got %s", response.Status)
		}
	})
}

func TestFaultsOfBrokersLoseNothingBehindTheSidecar(t *testing.T) {
	t.Parallel()
	ctx, stack := t.Context(), start(t, dev.Options{})
	at := endpoint{stack.Addr()}
	harness.CreateNamedTopic(t, at, "t", 1, 3)
	producer := harness.Franz.Producer(t, at, harness.ProducerOptions{})
	var sent []string
	send := func(value string) {
		t.Helper()
		harness.MustSend(t, producer, "t", value)
		sent = append(sent, value)
	}
	send("healthy")

	first := harness.Leader(t, endpoint(stack.BrokerAddrs()), "t", 0)
	second, err := stack.MoveLeader(ctx, "t", 0, 0)
	if err != nil || second == first || harness.Leader(t, endpoint(stack.BrokerAddrs()), "t", 0) != second {
		t.Fatalf("the leader went from %d to %d: %v", first, second, err)
	}
	check(t, stack.Inject(dev.Fault{LoseResponse: true, Count: 2}))
	send("moved")

	check(t, stack.StopBroker(ctx, second))
	if faults := stack.Faults(); !slices.Equal(faults.Stopped, []int32{second}) || len(faults.Injected) > 0 {
		t.Errorf("in force: %+v", faults)
	}
	if _, err := stack.MoveLeader(ctx, "t", 0, second); err == nil {
		t.Error("a stopped broker became the leader")
	}
	send("stopped")
	check(t, stack.StartBroker(ctx, second))
	if _, err := stack.MoveLeader(ctx, "t", 0, second); err != nil {
		t.Fatal(err)
	}
	send("started")

	for id := range int32(3) {
		check(t, stack.KillBroker(ctx, id+1))
	}
	check(t, stack.StartBroker(ctx, 1)) // alone, it cannot serve yet
	check(t, stack.ClearFaults(ctx))
	send("cleared")
	harness.CheckInOrder(t, harness.WaitRecords(t, at, "t", len(sent)), sent)
}

func BenchmarkStart(b *testing.B) {
	for name, options := range map[string]dev.Options{"default": {}, "one broker": {Brokers: 1}, "no sidecar": {NoSidecar: true}} {
		b.Run(name, func(b *testing.B) {
			var slowest time.Duration
			for b.Loop() {
				options.Dir = b.TempDir()
				began := time.Now()
				stack, err := dev.Start(b.Context(), options)
				check(b, err)
				slowest = max(slowest, time.Since(began))
				b.StopTimer()
				check(b, stack.Close())
				b.StartTimer()
			}
			b.ReportMetric(float64(slowest.Milliseconds()), "ms-slowest")
		})
	}
}
