//go:build interop

package interop

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirmq/weir/test/harness"
)

// profile is a way in which people set up a producer.
type profile string

const (
	asShipped     profile = "defaults"
	acksZero      profile = "acks=0"
	acksOne       profile = "acks=1"
	noRetries     profile = "no retries"
	shortTimeouts profile = "short time-outs"
	manyInFlight  profile = "many in flight"
)

var profiles = []profile{asShipped, acksZero, acksOne, noRetries, shortTimeouts, manyInFlight}

// The profiles in each library's own words. kafkajs has no limit on requests in flight to begin with.
var (
	javaSettings = map[profile]string{
		acksZero: "acks=0", acksOne: "acks=1", noRetries: "retries=0",
		shortTimeouts: "request.timeout.ms=2000,delivery.timeout.ms=5000",
		manyInFlight:  "enable.idempotence=false,max.in.flight.requests.per.connection=100,batch.size=0",
	}
	librdkafkaSettings = map[profile]string{
		acksZero: "acks=0", acksOne: "acks=1", noRetries: "retries=0",
		shortTimeouts: "request.timeout.ms=2000,message.timeout.ms=5000",
		manyInFlight:  "batch.num.messages=1,linger.ms=0",
	}
	kafkaPythonSettings = map[profile]string{
		acksZero: "acks=0", acksOne: "acks=1", noRetries: "retries=0",
		shortTimeouts: "request_timeout_ms=2000,delivery_timeout_ms=5000",
		manyInFlight:  "enable_idempotence=false,max_in_flight_requests_per_connection=100,batch_size=1",
	}
	kafkajsSettings = map[profile]string{
		acksZero: "acks=0", acksOne: "acks=1", noRetries: "retries=0", shortTimeouts: "timeout=2000,requestTimeout=2000",
	}
	franzOptions = map[profile][]kgo.Opt{
		acksZero:      {kgo.DisableIdempotentWrite(), kgo.RequiredAcks(kgo.NoAck())},
		acksOne:       {kgo.DisableIdempotentWrite(), kgo.RequiredAcks(kgo.LeaderAck())},
		noRetries:     {kgo.DisableIdempotentWrite(), kgo.RecordRetries(0)},
		shortTimeouts: {kgo.ProduceRequestTimeout(2 * time.Second), kgo.RecordDeliveryTimeout(5 * time.Second)},
		manyInFlight:  {kgo.DisableIdempotentWrite(), kgo.MaxProduceRequestsInflightPerBroker(100), kgo.ProducerLinger(0)},
	}
)

func saramaConfig(p profile) *sarama.Config {
	config := sarama.NewConfig()
	config.Producer.Return.Successes = true
	switch p {
	case asShipped, acksOne: // Sarama ships with acks=1
	case acksZero:
		config.Producer.RequiredAcks = sarama.NoResponse
	case noRetries:
		config.Producer.Retry.Max = 0
	case shortTimeouts:
		config.Producer.Timeout, config.Net.ReadTimeout = 2*time.Second, 3*time.Second
	case manyInFlight:
		config.Net.MaxOpenRequests, config.Producer.Flush.MaxMessages = 100, 1
	}
	return config
}

// offerer runs one library's producers, one for each cell.
type offerer struct {
	// offer hands the values to the cell's producer, and does not wait.
	offer func(c *cell, values []string)
	// printed returns the lines of a [program]'s offer command so far.
	printed func() string
	// exit ends the producers without a flush.
	exit func()
}

func (p program) offerer(settings map[profile]string) func(*testing.T) offerer {
	return func(t *testing.T) offerer {
		input, feed, err := os.Pipe()
		if err != nil {
			t.Fatal(err)
		}
		defer input.Close()
		command := p(t, "offer")
		command.Input = input
		process := harness.Start(t, command)
		t.Cleanup(func() { feed.Close() })
		offer := func(c *cell, values []string) {
			fmt.Fprintln(feed, c.route.Bootstrap()[0], c.topic, settings[c.profile], strings.Join(values, " "))
		}
		return offerer{offer, process.Stdout, process.Kill}
	}
}

// outcomeLog collects what a [program] would print.
type outcomeLog struct {
	mu    sync.Mutex
	lines strings.Builder
}

func (l *outcomeLog) add(topic, value string, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err != nil {
		fmt.Fprintf(&l.lines, "%s %s failed %q\n", topic, value, err)
		return
	}
	fmt.Fprintln(&l.lines, topic, value, "ok")
}

func (l *outcomeLog) read() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.lines.String()
}

func franzOfferer(t *testing.T) offerer {
	log, producers := &outcomeLog{}, map[*cell]*kgo.Client{}
	offer := func(c *cell, values []string) {
		if producers[c] == nil {
			client, err := kgo.NewClient(append([]kgo.Opt{kgo.SeedBrokers(c.route.Bootstrap()...)}, franzOptions[c.profile]...)...)
			if err != nil {
				t.Fatal(err)
			}
			producers[c] = client
		}
		for _, record := range harness.Records(c.topic, values...) {
			producers[c].Produce(context.Background(), record, func(r *kgo.Record, err error) { log.add(r.Topic, string(r.Value), err) })
		}
	}
	exit := sync.OnceFunc(func() {
		for _, producer := range producers {
			producer.Close()
		}
	})
	t.Cleanup(exit)
	return offerer{offer, log.read, exit}
}

func saramaOfferer(t *testing.T) offerer {
	log, queues := &outcomeLog{}, map[*cell]chan string{}
	offer := func(c *cell, values []string) {
		if queues[c] == nil {
			queues[c] = startSarama(t, c, log)
		}
		for _, value := range values {
			queues[c] <- value
		}
	}
	exit := sync.OnceFunc(func() {
		for _, queue := range queues {
			close(queue)
		}
	})
	t.Cleanup(exit)
	return offerer{offer, log.read, exit}
}

// startSarama returns a queue in front of a producer, whose own input blocks in an outage.
func startSarama(t *testing.T, c *cell, log *outcomeLog) chan string {
	producer, err := sarama.NewAsyncProducer(c.route.Bootstrap(), saramaConfig(c.profile))
	if err != nil {
		t.Fatal(err)
	}
	queue := make(chan string, 1000)
	go func() {
		defer producer.AsyncClose()
		for value := range queue {
			producer.Input() <- &sarama.ProducerMessage{Topic: c.topic, Value: sarama.StringEncoder(value), Metadata: value}
		}
	}()
	go func() {
		for message := range producer.Successes() {
			log.add(c.topic, fmt.Sprint(message.Metadata), nil)
		}
	}()
	go func() {
		for failure := range producer.Errors() {
			log.add(c.topic, fmt.Sprint(failure.Msg.Metadata), failure.Err)
		}
	}()
	return queue
}

// kcatOfferer runs a process for each offer, a cell's one after another, as a shell script would.
func kcatOfferer(t *testing.T) offerer {
	path, log, previous := harness.Need(t, "kcat"), &outcomeLog{}, map[*cell]chan struct{}{}
	ctx, exit := context.WithCancel(t.Context())
	offer := func(c *cell, values []string) {
		command := exec.CommandContext(ctx, path, "-P", "-b", c.route.Bootstrap()[0], "-t", c.topic)
		for setting := range strings.FieldsFuncSeq(librdkafkaSettings[c.profile], func(r rune) bool { return r == ',' }) {
			command.Args = append(command.Args, "-X", setting)
		}
		command.Stdin = strings.NewReader(strings.Join(values, "\n") + "\n")
		turn, done := previous[c], make(chan struct{})
		previous[c] = done
		go func() {
			defer close(done)
			if turn != nil {
				<-turn
			}
			output, err := command.CombinedOutput()
			if err != nil {
				err = fmt.Errorf("%w: %s", err, output)
			}
			for _, value := range values {
				log.add(c.topic, value, err)
			}
		}()
	}
	return offerer{offer, log.read, exit}
}
