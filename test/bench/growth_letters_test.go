//go:build bench

package bench

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/test/harness"
)

// growthExport demands so many lines.
func growthExport(t *testing.T, client *dlq.Client, f dlq.Filter, want int) *bytes.Buffer {
	var lines bytes.Buffer
	growthMust(t, client.Export(t.Context(), f, &lines))
	if got := bytes.Count(lines.Bytes(), []byte("\n")); got != want {
		t.Fatalf("%d records were exported, not %d", got, want)
	}
	return &lines
}

func growthImport(t *testing.T, client *dlq.Client, file io.Reader, want int) {
	result, err := client.Import(t.Context(), file, false)
	if err != nil || result.Added+result.Replaced != int64(want) {
		t.Fatalf("the import gave %+v, %v; want %d records", result, err, want)
	}
}

func growthPayments(topic string, n int) io.Reader {
	const value = `"{\"id\":%d,\"card\":{\"number\":\"4111111111111111\"},\"state\":\"wrong\"}"`
	return strings.NewReader(numbered(n, `{"topic":"`+topic+`","partition":0,"value":`+value+"}", "\n"))
}

// TestGrowthOfMending takes dead letters from an import, through a search and a mend, to their receipts.
func TestGrowthOfMending(t *testing.T) {
	measureGrowth(t, 3000, 1, func(t *testing.T, g *growth) {
		cluster := harness.StartBrokers(t, 1, harness.BrokerOptions{})
		topic, sidecar := harness.CreateTopic(t, cluster, 1), startCappedSidecar(t, cluster, harness.SidecarOptions{})
		client := dlqClient(t, sidecar, "")
		g.cost("import", func() { growthImport(t, client, growthPayments(topic, g.size), g.size) }, sidecar.Process)
		g.time("--where", func() { growthExport(t, client, dlq.Filter{Where: []dlq.Term{{Name: "id", Value: "7"}}}, 1) })
		mended := strings.NewReader(strings.ReplaceAll(growthExport(t, client, dlq.Filter{}, g.size).String(), "wrong", "right"))
		g.cost("import, all mended", func() { growthImport(t, client, mended, g.size) }, sidecar.Process)
		sidecar.DLQ("replay", "--all", "--yes")
		sidecar.DLQ("drain")
		g.time("export of receipts", func() { growthExport(t, client, dlq.Filter{States: []string{dlq.StateDelivered}}, g.size) })
		g.cost("weir dlq verify", func() { sidecar.DLQ("verify", "--topic", topic) }, sidecar.Process)
	})
}

func TestGrowthOfAnImportedTopic(t *testing.T) {
	measureGrowth(t, 3000, 1, func(t *testing.T, g *growth) {
		cluster := harness.StartBrokers(t, 1, harness.BrokerOptions{})
		topic, sidecar := harness.CreateTopic(t, cluster, 1), startCappedSidecar(t, cluster, harness.SidecarOptions{})
		records := make([]*kgo.Record, g.size)
		for i := range records {
			records[i] = &kgo.Record{Topic: topic, Value: []byte(growthValue), Headers: []kgo.RecordHeader{
				{Key: "__connect.errors.topic", Value: []byte("orders")},
				{Key: "__connect.errors.exception.stacktrace", Value: []byte(strings.Repeat("\tat shop.Orders.handle(Orders.java:7)\n", 100))},
			}}
		}
		producer := harness.NewClient(t, cluster, kgo.ProducerBatchCompression(kgo.ZstdCompression()))
		growthMust(t, producer.ProduceSync(t.Context(), records...).FirstErr())
		g.cost("weir dlq import --from-topic", func() {
			result, err := dlqClient(t, sidecar, "").ImportTopic(t.Context(), dlq.TopicImportOptions{Topic: topic})
			if err != nil || result.Added != int64(g.size) {
				t.Fatalf("the import gave %+v, %v", result, err)
			}
		}, sidecar.Process)
	})
}

// TestGrowthOfMasks has a reader export 1,000 records under a mask of more fields, and one copy with more headers.
func TestGrowthOfMasks(t *testing.T) {
	const reader, operator = "reader-0123456789abcdef", "operator-0123456789abcdef"
	measureGrowth(t, 20, 1, func(t *testing.T, g *growth) {
		users := tempFile(t, "users", "ann:reader:"+reader+"\nbo:operator:"+operator)
		sidecar := harness.NewSidecar(t, harness.StartBrokers(t, 1, harness.BrokerOptions{}), harness.SidecarOptions{
			Rule: "mask: [card.number, " + numbered(g.size, "'*.f%d'", ", ") + "]",
		})
		harness.WriteFile(t, sidecar.ConfigFile, strings.Replace(readFile(t, sidecar.ConfigFile), "admin: "+sidecar.Admin,
			fmt.Sprintf("admin: {listen: '%s', users_file: '%s'}", sidecar.Admin, users), 1))
		capProcess(t, &sidecar.Command)
		sidecar.Restart()
		headers := numbered(10*g.size, `{"key":"__connect.errors.topic","value":"orders"}`, ",")
		copied := strings.NewReader(`{"topic":"copies","partition":0,"value":"{}","headers":[` + headers + "]}\n")
		growthImport(t, dlqClient(t, sidecar, operator), io.MultiReader(copied, growthPayments("orders", 1000)), 1001)
		client := dlqClient(t, sidecar, reader)
		g.time("1,000 records, by the mask's fields", func() { growthExport(t, client, dlq.Filter{Topics: []string{"orders"}}, 1000) })
		g.time("a copy with ten headers for each field", func() { growthExport(t, client, dlq.Filter{Topics: []string{"copies"}}, 1) })
	})
}

func readFile(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	growthMust(t, err)
	return string(text)
}
