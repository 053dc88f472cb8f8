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

var offerers = []struct {
	name  string
	start func(*testing.T) offerer
	// patient says that the library keeps its records while it has no broker, and spends no retry on that.
	patient, cheap bool
}{
	{"franz-go", franzOfferer, true, true},
	{"sarama", saramaOfferer, false, true},
	{"confluent-kafka", pythonClient("with_confluent.py").offerer(librdkafkaSettings), true, true},
	{"java", program(javaClient).offerer(javaSettings), true, false},
	{"kcat", kcatOfferer, false, false},
	{"kafka-python", pythonClient("with_kafka_python.py").offerer(kafkaPythonSettings), true, false},
	{"kafkajs", program(nodeClient).offerer(kafkajsSettings), false, false},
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

// cell is one producer, with a topic of one partition to itself.
type cell struct {
	client  string
	patient bool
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

// excused returns the counts that Weir promises nothing about, since the client alone can do as badly.
func (c *cell) excused(phase string, sum tally) (excused tally) {
	exposed := c.route.name == noRule && phase != healthy
	switch {
	case c.route.name == direct, exposed && !c.patient:
		return sum
	case exposed && c.client == "franz-go" && c.profile == noRetries: // it counts a failed dial as a try
		return tally{failed: sum.failed}
	case c.profile == shortTimeouts: // a busy machine is enough to make it give up, or send again
		return tally{doubled: sum.doubled, reordered: sum.reordered, failed: sum.failed}
	case phase == exiting:
		excused.failed = sum.failed
	}
	return excused
}

type matrix []*cell

func (m matrix) offer(phase string) {
	for _, c := range m {
		values := harness.Numbered(fmt.Sprintf("%s-%d", phase, len(c.offered)), 10)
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

func newMatrix(t *testing.T, cluster *harness.Cluster, routes []route) (m matrix) {
	var topics []string
	for _, client := range offerers {
		if !client.cheap && !wholeMatrix {
			continue
		}
		running := client.start(t)
		for _, profile := range profiles {
			for _, route := range routes {
				topic := fmt.Sprintf("cell-%d", len(m))
				topics = append(topics, topic)
				m = append(m, &cell{client: client.name, patient: client.patient, offerer: running, profile: profile, route: route, topic: topic})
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
			return sum.lost > c.excused(phase, sum).lost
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
			if sum != c.excused(phase, sum) {
				t.Errorf("%s, %s, %s, %s: %+v %s", c.client, c.profile, c.route.name, phase, sum, why)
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
	ruled := harness.StartSidecar(t, relay, harness.SidecarOptions{Policies: initPolicies(t, relay)})
	unruled := harness.StartSidecar(t, relay, harness.SidecarOptions{Policies: map[string]string{}})
	routes := []route{{direct, relay}, {withRule, ruled}, {noRule, unruled}}
	m := newMatrix(t, cluster, routes)
	consumers := startAutoCommitters(t, cluster, routes)

	for range 2 {
		m.offer(healthy)
		m.settle(t, everyCell)
	}
	m.awaitLogs(t, cluster, healthy)

	relay.Down()
	unruled.WaitLog("a broker is unreachable")
	rounds := 3
	if wholeMatrix {
		rounds = 15 // past kafkajs's retries
	}
	for range rounds {
		time.Sleep(time.Second) // the workload's pace
		m.offer(outage)
		consumers.feed()
	}
	m.settle(t, func(c *cell) bool { return c.route.name == withRule })
	relay.Up()
	m.settle(t, everyCell)
	m.offer(restored)
	m.settle(t, everyCell)

	m.offer(exiting)
	m.settle(t, func(c *cell) bool { return c.profile == acksZero })
	for _, c := range m {
		c.offerer.exit()
	}
	m.check(t, cluster)
	consumers.check()
}
