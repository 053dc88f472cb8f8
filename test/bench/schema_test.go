//go:build bench

package bench

import (
	"encoding/binary"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/weirmq/weir/internal/schema/schematest"
	"github.com/weirmq/weir/test/harness"
)

// avroOrder returns a schema, and a payload of 1 kB with 110 values: ten fields, and twenty lines of five.
func avroOrder() (schema, payload string) {
	var fields []string
	var data []byte
	text := func(s string) { data = append(binary.AppendVarint(data, int64(len(s))), s...) }
	for i := range 10 {
		fields = append(fields, fmt.Sprintf(`{"name":"f%d","type":["null","string"]}`, i))
		data = append(data, 2)
		text("Größe " + strings.Repeat("x", 20))
	}
	data = binary.AppendVarint(data, 20)
	for i := range 20 {
		text(fmt.Sprintf("article-%010d", i))
		data = binary.AppendVarint(binary.AppendVarint(data, int64(i)), 1_772_373_600_000)
		data = append(binary.LittleEndian.AppendUint64(data, 1<<62), 2)
	}
	return `{"type":"record","name":"Order","fields":[` + strings.Join(fields, ",") + `,{"name":"lines","type":{"type":"array","items":
		{"type":"record","name":"Line","fields":[{"name":"sku","type":"string"},{"name":"count","type":"int"},{"name":"at","type":"long"},
		{"name":"price","type":"double"},{"name":"unit","type":{"type":"enum","name":"Unit","symbols":["KG","PIECE"]}}]}}}]}`, string(append(data, 0))
}

// The sidecar's CPU time is all that it spends on the records, the network included.
func TestSchemaCheckOfAvro(t *testing.T) {
	const records = 100_000
	cluster, registry := harness.StartBrokers(t, 1, harness.BrokerOptions{}), schematest.Start(t)
	schema, payload := avroOrder()
	for _, c := range []struct{ name, rule, target string }{
		{"no check", "acks: all", ""},
		{"records: {schema: registry}", "records: {schema: registry}", "under 1000 ms"},
	} {
		topic := harness.CreateTopic(t, cluster, 1)
		value := schematest.Frame(registry.Add(topic+"-value", sr.Schema{Schema: schema}), payload)
		sidecar := harness.StartSidecar(t, cluster, harness.SidecarOptions{
			Rule: c.rule, Config: "schema_registry: {url: '" + registry.URL + "'}", Env: []string{"GOMAXPROCS=1"},
		})
		client := harness.NewClient(t, sidecar, kgo.DefaultProduceTopic(topic), kgo.ProducerBatchCompression(kgo.NoCompression()))
		var rounds []float64
		for range 3 {
			batch := make([]*kgo.Record, records)
			for i := range batch {
				batch[i] = &kgo.Record{Value: value}
			}
			before := sidecar.Usage().CPU
			if err := client.ProduceSync(t.Context(), batch...).FirstErr(); err != nil {
				t.Fatal(err)
			}
			rounds = append(rounds, float64((sidecar.Usage().CPU-before)/time.Millisecond))
		}
		report(t, fmt.Sprintf("sidecar's CPU for 100,000 Avro records of %d bytes: %s", len(value), c.name), spread(rounds, "ms"), c.target)
	}
}
