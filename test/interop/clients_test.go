//go:build interop

package interop

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirmq/weir/test/harness"
)

const (
	partitions       = 3
	oldGroupProtocol = "classic"
	newGroupProtocol = "consumer"
)

// sender sends records, each written KEY:VALUE, and demands that all are acknowledged.
type sender func(codec string, records []string)

type library interface {
	producer(t *testing.T, to harness.Endpoint, topic string) sender
	// consume reads count records in a group, commits, and returns them as [recordLine] does.
	consume(t *testing.T, from harness.Endpoint, topic, group string, count int, protocol string) []string
	// follow reads in a group until the test ends, with automatic commits, and resets to the latest offset.
	// instance is a static member's ID, or empty. The function returns the keys that it has read so far.
	follow(t *testing.T, from harness.Endpoint, topic, group, protocol, instance string) func() []string
}

var (
	allCodecs     = []string{"none", "gzip", "snappy", "lz4", "zstd"} // in the order of their numbers
	bothProtocols = []string{oldGroupProtocol, newGroupProtocol}
)

var clients = []struct {
	name string
	library
	codecs, protocols []string
}{
	{"franz-go", franzClient{goProducer{harness.FranzIdempotent}}, allCodecs, bothProtocols},
	{"sarama", saramaClient{goProducer{harness.Sarama}}, allCodecs, bothProtocols[:1]},
	{"java", program(javaClient), allCodecs, bothProtocols},
	{"kcat", kcat{}, allCodecs, bothProtocols[:1]},
	{"confluent-kafka", pythonClient("with_confluent.py"), allCodecs, bothProtocols},
	{"kafka-python", pythonClient("with_kafka_python.py"), allCodecs, bothProtocols[:1]},
	{"kafkajs", program(nodeClient), allCodecs[:2], bothProtocols[:1]}, // it ships with gzip alone
}

// sampleRecords returns n distinct records that compress well: one with a null key, and one with a null value.
func sampleRecords(name string, n int) []string {
	padding := strings.Repeat(".", 300)
	records := []string{"NULL:" + name + padding, name + padding + ":NULL"}
	for i := len(records); i < n; i++ {
		records = append(records, fmt.Sprintf("%s-%d:%s", name, i, padding))
	}
	return records
}

// checkLines demands each of the records once, with its header.
func checkLines(t *testing.T, lines, records []string) {
	t.Helper()
	var want []string
	for _, record := range records {
		want = append(want, record+" origin=interop")
	}
	harness.CheckOnce(t, harness.Records("", lines...), want)
}

func recordLines(records []*kgo.Record) []string {
	var lines []string
	for _, record := range records {
		lines = append(lines, recordLine(record))
	}
	return lines
}

func TestClientsProduceAndConsumeInAGroup(t *testing.T) {
	t.Parallel()
	for _, client := range clients {
		t.Run(client.name, func(t *testing.T) {
			t.Parallel()
			eachRoute(t, func(t *testing.T, cluster *harness.Cluster, route harness.Endpoint) {
				topic := harness.CreateTopic(t, cluster, partitions)
				send := client.producer(t, route, topic)
				var want []string
				for _, codec := range client.codecs {
					want = append(want, sampleRecords(codec, 20)...)
					send(codec, sampleRecords(codec, 20))
				}

				stored := harness.WaitRecords(t, cluster, topic, len(want))
				checkLines(t, recordLines(stored), want)
				for _, record := range stored {
					codec := allCodecs[record.Attrs.CompressionType()]
					if line := recordLine(record); !strings.HasPrefix(strings.TrimPrefix(line, "NULL:"), codec) {
						t.Fatalf("%.20s is stored with the codec %s", line, codec)
					}
				}

				for _, protocol := range client.protocols {
					group := harness.UniqueName(t)
					checkLines(t, client.consume(t, route, topic, group, len(want), protocol), want)
					if committed := committedRecords(t, cluster, group); committed != len(want) {
						t.Errorf("a %s group committed %d of %d records", protocol, committed, len(want))
					}
				}
			})
		})
	}
}

func committedRecords(t *testing.T, cluster *harness.Cluster, group string) (sum int) {
	t.Helper()
	offsets, err := harness.NewAdmin(t, cluster).FetchOffsets(harness.Context(t), group)
	if err != nil {
		t.Fatal(err)
	}
	for _, offset := range offsets.Sorted() {
		sum += int(offset.At)
	}
	return sum
}

func TestClientsProduceThroughAnOutage(t *testing.T) {
	t.Parallel()
	for _, client := range clients {
		t.Run(client.name, func(t *testing.T) {
			t.Parallel()
			cluster := sharedCluster(t)
			topic := harness.CreateTopic(t, cluster, partitions)
			relay := harness.StartRelay(t, cluster)
			sidecar := harness.StartSidecar(t, relay, harness.SidecarOptions{Rule: "on_exhausted: dead_letter\nretry: {deadline: 1s}"})
			send := client.producer(t, sidecar, topic)
			before, during, after := sampleRecords("before", 20), sampleRecords("during", 20), sampleRecords("after", 20)
			newcomer := sampleRecords("newcomer", 5)

			send("gzip", before)
			relay.Down()
			for records := range slices.Chunk(during, 5) {
				send("gzip", records)
			}
			send("none", newcomer) // another codec means a new producer, for most libraries
			if pending := sidecar.Pending(); pending < len(during)+len(newcomer) {
				t.Errorf("%d records are pending in the outage, want %d", pending, len(during)+len(newcomer))
			}
			relay.Up()
			send("gzip", after)

			sidecar.DLQ("replay", "--all", "--yes")
			checkLines(t, recordLines(harness.ReadTopic(t, cluster, topic)), slices.Concat(before, during, newcomer, after))
		})
	}
}
