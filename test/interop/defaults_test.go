//go:build interop

package interop

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/weirmq/weir/test/harness"
)

// wholeMatrix is set by `make defaults`. Without it, only the libraries that cost little run.
var wholeMatrix = os.Getenv("WEIR_TEST_DEFAULTS") == "all"

// longOutage is in rounds of a second. It outlasts one round of kafkajs's retries, a worker's session and a transaction of Streams.
const longOutage = 15

// perRound is how many records each producer is offered at a time.
const perRound = 10

var offerers = []struct {
	name  string
	start func(*testing.T) offerer
	cheap bool
}{
	{"franz-go", franzOfferer, true},
	{"sarama", saramaOfferer, true},
	{"confluent-kafka", pythonClient("with_confluent.py").offerer(librdkafkaSettings), true},
	{"java", program(javaClient).offerer(javaSettings), false},
	{"kcat", kcatOfferer, false},
	{"kafka-python", pythonClient("with_kafka_python.py").offerer(kafkaPythonSettings), false},
	{"kafkajs", program(nodeClient).offerer(kafkajsSettings), false},
}

// The phases of the workload. Each value begins with its phase.
const (
	healthy  = "healthy"
	outage   = "outage"
	restored = "restored"
	exiting  = "exiting" // the producer exits without a flush
)

// The routes.
const (
	direct   = "direct"
	withRule = "rule"
	noRule   = "no rule"
)

type route struct {
	name string
	harness.Endpoint
}

func startRoute(t *testing.T, name string, relay *harness.Relay) route {
	switch name {
	case withRule:
		return route{name, harness.StartSidecar(t, relay, harness.SidecarOptions{Policies: initPolicies(t, relay)})}
	case noRule:
		return route{name, harness.StartSidecar(t, relay, harness.SidecarOptions{Policies: map[string]string{}})}
	}
	return route{name, relay}
}

// cell is one producer, with a topic of one partition to itself.
type cell struct {
	client  string
	twin    *cell // the same producer on the direct route
	offerer offerer
	profile profile
	route   route
	topic   string
	offered []string
}

// outcomes returns "ok" or "failed WHY" for each value whose fate the producer has reported.
func (c *cell) outcomes() map[string]string {
	outcomes := map[string]string{}
	for line := range strings.Lines(c.offerer.printed()) {
		if rest, ours := strings.CutPrefix(line, c.topic+" "); ours {
			value, outcome, _ := strings.Cut(strings.TrimSpace(rest), " ")
			outcomes[value] = outcome
		}
	}
	return outcomes
}

// tally counts what went wrong with the records of one phase.
type tally struct{ lost, doubled, reordered, failed int }

func (c *cell) tally(phase string, log []string) (sum tally, why string) {
	outcomes, latest := c.outcomes(), -1
	for _, value := range c.offered {
		if !strings.HasPrefix(value, phase) {
			continue
		}
		at := slices.Index(log, value)
		if strings.HasPrefix(outcomes[value], "failed") {
			sum.failed++
			why = outcomes[value]
		}
		switch {
		case at < 0 && outcomes[value] == "ok":
			sum.lost++
		case at < 0:
		case slices.Contains(log[at+1:], value):
			sum.doubled++
		case at < latest:
			sum.reordered++
		}
		latest = max(latest, at)
	}
	return sum, why
}

// excused returns how much of a cell's sum is no fault, given that of its direct twin. No route but the direct one may lose a record.
func (c *cell) excused(phase string, sum, twin tally, why string) (excused tally) {
	// lateRecords allows for two routes that find the cluster again a few rounds apart.
	const lateRecords = 3 * perRound
	if c.route.name == direct {
		return sum
	}
	if c.profile == shortTimeouts { // a busy machine is enough to make it send again, or give up
		excused.doubled, excused.reordered = sum.doubled, sum.reordered
	}
	// These retry each batch on its own, and not idempotently. So those that reach the sidecar before their client has learnt of
	// the outage can change places, as do those that are in flight when a broker dies.
	if c.route.name == noRule && phase == outage && (c.client == "kafkajs" || c.client == "kafka-python" && c.profile != asShipped) {
		excused.reordered = sum.reordered
	}
	switch {
	case phase == exiting, // it fails what it has not sent
		c.profile == shortTimeouts && (phase != outage || !wholeMatrix):
		excused.failed = sum.failed
	case phase == healthy, c.route.name == withRule && c.profile != shortTimeouts:
	case !wholeMatrix && (c.client == "sarama" || c.client == "franz-go" && c.profile == noRetries):
		// These give up on a dead broker at once. An outage of a few rounds is too short to compare how often.
		excused.reordered, excused.failed = sum.reordered, sum.failed
	case phase == restored:
		// Sarama's breaker stays open for 10 s after a failure, on any route. Which of them it catches here is chance.
		if strings.Contains(why, "circuit breaker is open") {
			excused.failed = sum.failed
		}
	case c.route.name == noRule && c.profile == shortTimeouts && (c.client == "java" || c.client == "franz-go"):
		// They fail a record after the 5 s that they were given. At a dead broker they may overrun that: Java drops its metadata
		// and blocks in send, before the clock starts, and franz-go cannot fail a batch that has had no response.
		excused.failed = sum.failed
	case twin.failed > 0:
		excused.failed = min(sum.failed, twin.failed+lateRecords)
	}
	return excused
}

type matrix []*cell

func (m matrix) offer(phase string) {
	for _, c := range m {
		values := harness.Numbered(fmt.Sprintf("%s-%d", phase, len(c.offered)), perRound)
		c.offered = append(c.offered, values...)
		c.offerer.offer(c, values)
	}
}

// settle waits for the outcome of every record in the chosen cells, so a client that is stuck fails the test.
func (m matrix) settle(t *testing.T, chosen func(*cell) bool) {
	t.Helper()
	for _, c := range m {
		if chosen(c) {
			what := fmt.Sprintf("%s, %s, %s to report each record", c.client, c.profile, c.route.name)
			harness.Eventually(t, what, func() bool { return len(c.outcomes()) == len(c.offered) })
		}
	}
}

func everyCell(*cell) bool { return true }

// initPolicies returns the policy files that `weir init` writes.
func initPolicies(t *testing.T, upstream harness.Endpoint) map[string]string {
	dir := t.TempDir()
	harness.MustWeir(t, "init", dir, "--brokers", upstream.Bootstrap()[0], "--team", "test")
	content, err := os.ReadFile(filepath.Join(dir, "policies", "test.yaml"))
	if err != nil {
		t.Fatal(err)
	}
	return map[string]string{"test.yaml": string(content)}
}

// newMatrix needs the direct route first.
func newMatrix(t *testing.T, cluster *harness.Cluster, routes []route) (m matrix) {
	var topics []string
	for _, client := range offerers {
		if !client.cheap && !wholeMatrix {
			continue
		}
		running := client.start(t)
		for _, profile := range profiles {
			first := len(m)
			for _, route := range routes {
				topic := fmt.Sprintf("cell-%d", len(m))
				topics = append(topics, topic)
				m = append(m, &cell{client: client.name, offerer: running, profile: profile, route: route, topic: topic})
				m[len(m)-1].twin = m[first]
			}
		}
	}
	if _, err := harness.NewAdmin(t, cluster).CreateTopics(harness.Context(t), 1, 1, nil, topics...); err != nil {
		t.Fatal(err)
	}
	harness.ReadTopic(t, cluster, topics[len(topics)-1])
	return m
}

// awaitLogs gives the records of a phase that are on their way, under acks=0 or in a spool, some time to arrive.
func (m matrix) awaitLogs(t *testing.T, cluster *harness.Cluster, phases ...string) map[*cell][]string {
	logs, deadline := map[*cell][]string{}, time.Now().Add(harness.Patience/3)
	for _, c := range m {
		missing := func(phase string) bool {
			sum, _ := c.tally(phase, logs[c])
			return sum.lost > 0 && c.route.name != direct
		}
		for first := true; first || slices.ContainsFunc(phases, missing) && time.Now().Before(deadline); first = false {
			logs[c] = harness.Values(harness.ReadTopic(t, cluster, c.topic))
		}
	}
	return logs
}

// check logs each count that is not zero, and fails for those that are not excused.
func (m matrix) check(t *testing.T, cluster *harness.Cluster) {
	phases := []string{healthy, outage, restored, exiting}
	logs := m.awaitLogs(t, cluster, phases...)
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, c := range m {
		for _, phase := range phases {
			sum, why := c.tally(phase, logs[c])
			twin, _ := c.twin.tally(phase, logs[c.twin])
			if sum != c.excused(phase, sum, twin, why) {
				t.Errorf("%s, %s, %s, %s: %+v against %+v: %s", c.client, c.profile, c.route.name, phase, sum, twin, why)
			}
			if sum != (tally{}) {
				fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%+v\t%.80s\n", c.client, c.profile, c.route.name, phase, sum, why)
			}
		}
	}
	table.Flush()
	t.Log("\n" + text.String())
}

// All producers and consumers share one broker and one outage.
func TestDefaultsAreNeverWorseThroughTheSidecar(t *testing.T) {
	t.Parallel()
	cluster := harness.StartBrokers(t, 1, harness.BrokerOptions{Set: []string{"group.initial.rebalance.delay.ms=0"}})
	relay := harness.StartRelay(t, cluster)
	routes := []route{startRoute(t, direct, relay), startRoute(t, withRule, relay), startRoute(t, noRule, relay)}
	m := newMatrix(t, cluster, routes)
	consumers := startAutoCommitters(t, cluster, routes)

	for range 2 {
		m.offer(healthy)
		m.settle(t, everyCell)
	}
	m.awaitLogs(t, cluster, healthy)

	relay.Down()
	began := time.Now()
	routes[2].Endpoint.(*harness.Sidecar).WaitLog("a broker is unreachable")
	rounds := 3
	if wholeMatrix {
		rounds = longOutage
	}
	for range rounds {
		time.Sleep(time.Second) // the workload's pace
		m.offer(outage)
		consumers.feed()
	}
	m.settle(t, func(c *cell) bool { return c.route.name == withRule })
	relay.Up()
	lasted := time.Since(began)
	m.settle(t, everyCell)
	m.offer(restored)
	m.settle(t, everyCell)

	m.offer(exiting)
	m.settle(t, func(c *cell) bool { return c.profile == acksZero })
	for _, c := range m {
		c.offerer.exit()
	}
	m.check(t, cluster)
	consumers.check(lasted)
}
