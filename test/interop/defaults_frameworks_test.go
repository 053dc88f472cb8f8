//go:build interop

package interop

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weirmq/weir/test/harness"
)

// pipeline is a framework that copies values into a topic of its cluster.
type pipeline struct {
	// feed gives it values by a way that the outage does not touch.
	feed func(values []string)
	// copies returns the values that it has written, once for each time.
	copies func() []string
	// committed reports whether it has recorded its progress, after so many values.
	committed func(n int) bool
}

var frameworks = []struct {
	name  string
	start func(t *testing.T, cluster *harness.Cluster, bootstrap string) pipeline
}{
	{"streams", streamsPipeline("at_least_once")},
	{"streams exactly once", streamsPipeline("exactly_once_v2")},
	{"connect", connectPipeline},
	{"mirrormaker", mirrorPipeline},
}

func feedTopic(t *testing.T, cluster *harness.Cluster, topic string) func([]string) {
	producer := harness.FranzIdempotent.Producer(t, cluster, harness.ProducerOptions{})
	return func(values []string) { harness.MustSend(t, producer, topic, values...) }
}

// streamsPipeline counts each value as a word.
func streamsPipeline(guarantee string) func(*testing.T, *harness.Cluster, string) pipeline {
	return func(t *testing.T, cluster *harness.Cluster, bootstrap string) pipeline {
		input, output := harness.CreateTopic(t, cluster, 1), harness.CreateTopic(t, cluster, 1)
		harness.Start(t, harness.Java(t, "WordCount", bootstrap, "counter", input, output, t.TempDir(), guarantee))
		copies := func() (words []string) {
			for _, update := range harness.Values(harness.ReadCommitted(t, cluster, output)) {
				word, _, _ := strings.Cut(update, "=")
				words = append(words, word)
			}
			return words
		}
		// The repartition topic has an offset for each word too, and for each transaction.
		committed := func(n int) bool { return committedRecords(t, cluster, "counter") >= 2*n }
		return pipeline{feedTopic(t, cluster, input), copies, committed}
	}
}

func connectPipeline(t *testing.T, cluster *harness.Cluster, bootstrap string) pipeline {
	topic, file, rest := harness.CreateTopic(t, cluster, 1), filepath.Join(t.TempDir(), "source.txt"), "http://"+harness.FreeAddr(t)
	harness.Start(t, connectWorker(t, bootstrap, rest))
	putFileSource(t, rest, file, topic)
	size := 0
	return pipeline{
		feed:      func(values []string) { size += appendLines(t, file, values) },
		copies:    func() []string { return harness.Values(harness.ReadTopic(t, cluster, topic)) },
		committed: func(int) bool { return hasPosition(t, cluster, size) },
	}
}

func mirrorPipeline(t *testing.T, west *harness.Cluster, bootstrap string) pipeline {
	east := startOwnBroker(t)
	harness.CreateNamedTopic(t, east, "orders", 1, 1)
	harness.CreateNamedTopic(t, west, "east.orders", 1, 1)
	harness.Start(t, mirrorToWest(t, east, bootstrap, "orders"))
	return pipeline{
		feed:   feedTopic(t, east, "orders"),
		copies: func() []string { return harness.Values(harness.ReadTopic(t, west, "east.orders")) },
		committed: func(n int) bool {
			return slices.Contains(harness.Values(harness.ReadTopic(t, west, "mm2-offsets.east.internal")), fmt.Sprintf(`{"offset":%d}`, n-1))
		},
	}
}

// pipelines are one framework on each route, all fed the same. Their topics have fixed names, so each has a broker of its own.
type pipelines struct {
	byRoute map[string]pipeline
	fed     []string
}

func (p *pipelines) feed(phase string) {
	values := harness.Numbered(fmt.Sprintf("%s-%d", phase, len(p.fed)), perRound)
	p.fed = append(p.fed, values...)
	for _, pipeline := range p.byRoute {
		pipeline.feed(values)
	}
}

// check waits until every route has each value, in order, and demands that none has more repeats than the direct one.
func (p *pipelines) check(t *testing.T, phase string) {
	t.Helper()
	repeats := map[string]int{}
	for route, pipeline := range p.byRoute {
		var copies []string
		harness.Eventually(t, fmt.Sprintf("%s, %s, to copy the last value", route, phase), func() bool {
			time.Sleep(200 * time.Millisecond) // leaves the CPU to the JVMs
			copies = pipeline.copies()
			return slices.Contains(copies, p.fed[len(p.fed)-1])
		})
		var firsts []string
		for _, value := range copies {
			if !slices.Contains(firsts, value) {
				firsts = append(firsts, value)
			}
		}
		if !slices.Equal(firsts, p.fed) {
			t.Errorf("%s, %s: got %q, want %q", route, phase, firsts, p.fed)
		}
		repeats[route] = len(copies) - len(firsts)
	}
	t.Logf("%s: of %d values, repeated %v", phase, len(p.fed), repeats)
	if max(repeats[withRule], repeats[noRule]) > repeats[direct] {
		t.Errorf("%s: more repeats through the sidecar than without it", phase)
	}
}

// It is not parallel, since its JVMs would make the producers with short time-outs give up.
func TestDefaultsOfFrameworksAreNeverWorseThroughTheSidecar(t *testing.T) {
	if !wholeMatrix {
		t.Skip("only `make defaults` runs it")
	}
	for _, framework := range frameworks {
		t.Run(framework.name, func(t *testing.T) {
			p := pipelines{byRoute: map[string]pipeline{}}
			var relays []*harness.Relay
			for _, name := range []string{direct, withRule, noRule} {
				cluster := startOwnBroker(t)
				relay := harness.StartRelay(t, cluster)
				relays = append(relays, relay)
				p.byRoute[name] = framework.start(t, cluster, startRoute(t, name, relay).Bootstrap()[0])
			}
			p.feed(healthy)
			p.check(t, healthy)
			for route, pipeline := range p.byRoute {
				harness.Eventually(t, route+" to commit", func() bool { return pipeline.committed(len(p.fed)) })
			}

			for _, relay := range relays {
				relay.Down()
			}
			for range longOutage {
				time.Sleep(time.Second) // the workload's pace
				p.feed(outage)
			}
			for _, relay := range relays {
				relay.Up()
			}
			p.check(t, outage)
			p.feed(restored)
			p.check(t, restored)
		})
	}
}
