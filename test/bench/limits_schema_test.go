//go:build bench

package bench

import (
	"encoding/binary"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/sr"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/schema/schematest"
	"github.com/weirmq/weir/test/harness"
)

// schemaCase is one record. Its schema refers to as many others as references has, and calls them r0, r1 and so on.
type schemaCase struct {
	name, schema, payload, refusal string
	references                     []string
}

func trySchemas(t *testing.T, kind sr.SchemaType, cases []schemaCase) {
	cluster := harness.StartBrokers(t, 1, harness.BrokerOptions{})
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			registry, topic := schematest.Start(t), harness.CreateTopic(t, cluster, 1)
			schema := sr.Schema{Type: kind, Schema: c.schema}
			for i, text := range c.references {
				name := fmt.Sprint("r", i)
				registry.Add(name, sr.Schema{Type: kind, Schema: text})
				schema.References = append(schema.References, sr.SchemaReference{Name: name, Subject: name, Version: 1})
			}
			batch := wire.NewBatch(wire.CodecZstd, []wire.Record{{Value: schematest.Frame(registry.Add(topic+"-value", schema), c.payload)}})
			sidecar := startCappedSidecar(t, cluster, harness.SidecarOptions{
				Rule: "records: {schema: registry}\non_exhausted: retry_later\nretry: {deadline: 25s}", Config: "schema_registry: {url: '" + registry.URL + "'}",
			})
			start, refusal := time.Now(), ""
			response := harness.Dial(t, sidecar.Addr).Produce(topic, 0, batch)
			if response.ErrorMessage != nil {
				refusal = *response.ErrorMessage
			} else {
				growthMust(t, kerr.ErrorForCode(response.ErrorCode))
			}
			reportLimit(t, time.Since(start), sidecar.Usage().PeakResident, refusal, c.refusal)
		})
	}
}

func nested(levels int, opening, inside, closing string) string {
	return strings.Repeat(opening, levels) + inside + strings.Repeat(closing, levels)
}

func numberedEach(n int, format string) []string {
	return strings.Split(numbered(n, format, "\x00"), "\x00")
}

func TestLimitsOfAvro(t *testing.T) {
	record := func(fields int) string {
		return `{"type":"record","name":"R%d","fields":[` + numbered(fields, `{"name":"f%d","type":"null"}`, ",") + "]}"
	}
	fields := func(n int) string { return strings.Replace(record(n), "R%d", "Root", 1) }
	referring := func(n int) string {
		return `{"type":"record","name":"Root","fields":[` + numbered(n, `{"name":"f%d","type":["null","R%d"]}`, ",") + "]}"
	}
	count := func(n int64) string { return string(binary.AppendVarint(nil, n)) }
	const ints, list = `{"type":"array","items":"int"}`, `{"type":"record","name":"L","fields":[{"name":"next","type":["null","L"]}]}`
	trySchemas(t, sr.TypeAvro, []schemaCase{
		{name: "a schema of 0.1 MiB", schema: `["null",` + fields(3200) + "]", payload: "\x00"},
		{name: "a schema of 1 MiB", schema: `["null",` + fields(32_000) + "]", payload: "\x00"},
		{name: "a schema of 10 MiB", schema: fields(320_000), refusal: "more than 1 MiB"},
		{name: "a schema of 250 levels", schema: nested(250, `{"type":"array","items":`, `"int"`, "}"), payload: "\x00"},
		{name: "a schema of 5,000 levels", schema: nested(5000, `{"type":"array","items":`, `"int"`, "}"), refusal: "more than 256 levels"},
		{name: "250 references, 2 MiB", schema: referring(250), references: numberedEach(250, record(270)), payload: strings.Repeat("\x00", 250)},
		{name: "250 references, 7 MiB", schema: referring(250), references: numberedEach(250, record(1000)), refusal: "2 MiB with its references"},
		{name: "600 references", schema: referring(600), references: numberedEach(600, record(1)), refusal: "more than 256 references"},
		{name: "a million values", schema: ints, payload: count(1e6) + strings.Repeat("\x00", 1e6+1)},
		{name: "ten million values", schema: ints, payload: count(1e7) + strings.Repeat("\x00", 1e7+1), refusal: "more than 1048576 values"},
		{name: "a count of 2^60", schema: `{"type":"array","items":"null"}`, payload: count(1 << 60), refusal: "far more values than bytes"},
		{name: "a length of 2^60", schema: `"string"`, payload: count(1 << 60), refusal: "ends too early"},
		{name: "a million levels", schema: list, payload: strings.Repeat("\x02", 1e6), refusal: "more than 100 levels"},
	})
}

func TestLimitsOfProtobuf(t *testing.T) {
	const syntax = `syntax = "proto3"; `
	const tree = syntax + `message T { repeated T t = 1; repeated int32 n = 2; }`
	messages := func(n int) string { return numbered(n, "message M%d { string a = 1; int64 b = 2; }", "") }
	packed := func(n int) string { return string(protowire.AppendBytes([]byte{0, 0x12}, make([]byte, n))) }
	importing := func(n int) string { return syntax + numbered(n, `import "r%d";`, "") + "message Root {}" }
	trySchemas(t, sr.TypeProtobuf, []schemaCase{
		{name: "a schema of 0.1 MiB", schema: syntax + messages(2300), payload: "\x00"},
		{name: "a schema of 1 MiB", schema: syntax + messages(23_000), payload: "\x00"},
		{name: "a schema of 10 MiB", schema: syntax + messages(230_000), payload: "\x00", refusal: "more than 1 MiB"},
		{name: "a schema of 50,000 levels", schema: nested(50_000, "message M {", "", "}"), payload: "\x00", refusal: "more than 256 levels"},
		{name: "250 references, 2 MiB", schema: importing(250), references: numberedEach(250, syntax+"package p%d; "+messages(190)), payload: "\x00"},
		{name: "260,000 messages", schema: tree, payload: "\x00" + strings.Repeat("\x0a\x02\x10\x01", 260_000)},
		{name: "five million messages", schema: tree, payload: "\x00" + strings.Repeat("\x0a\x00", 5e6), refusal: "values"},
		{name: "a million values", schema: tree, payload: packed(1e6)},
		{name: "ten million values", schema: tree, payload: packed(1e7), refusal: "values"},
		{name: "a length of 2^60", schema: tree, payload: string(protowire.AppendVarint([]byte{0, 0x0a}, 1<<60)), refusal: "not in Protobuf's encoding"},
		{name: "a million open groups", schema: tree, payload: "\x00" + strings.Repeat("\x0b", 1e6), refusal: "not in Protobuf's encoding"},
	})
}

func TestLimitsOfJSONSchema(t *testing.T) {
	properties := func(n int) string { return `{"properties":{` + numbered(n, `"f%d":{"type":"string"}`, ",") + "}}" }
	repeated := func(n int, value string) string { return strings.Repeat(value+",", n-1) + value }
	const arrays = `{"type":"array","items":{"$ref":"#"}}`
	trySchemas(t, sr.TypeJSON, []schemaCase{
		{name: "a schema of 2,900 parts", schema: properties(2900), payload: "{}"},
		{name: "a schema of 29,000 parts", schema: properties(29_000), payload: "{}"},
		{name: "a schema of 300,000 parts", schema: `{"allOf":[` + repeated(300_000, "{}") + "]}", payload: "{}", refusal: "objects"},
		{name: "a schema of 250 levels", schema: nested(250, `{"items":`, "{}", "}"), payload: "{}"},
		{name: "250 references", schema: `{"allOf":[` + numbered(250, `{"$ref":"r%d"}`, ",") + "]}", references: numberedEach(250, `{"title":"%d"}`), payload: "{}"},
		{name: "8 MiB of objects", schema: `{"items":{"required":["id"]}}`, payload: "[" + repeated(330_000, `{"id":"p-1","cents":100}`) + "]"},
		{name: "32 MiB", schema: "{}", payload: "[" + repeated(16<<20, "1") + "]", refusal: "too large"},
		{name: "1 MB of wrong values", schema: arrays, payload: "[" + repeated(500_000, "1") + "]", refusal: "does not satisfy"},
		{name: "1 MB of wrong values, 99 levels down", schema: arrays, payload: nested(99, "[", repeated(500_000, "1"), "]"), refusal: "does not satisfy"},
		{name: "8 MB of wrong values", schema: arrays, payload: "[" + repeated(4e6, "1") + "]", refusal: "too large"},
		{name: "a million wrong values", schema: arrays, payload: "[" + repeated(1e6, "1") + "]", refusal: "does not satisfy"},
		{name: "wrong values under 250 alternatives", schema: `{"items":{"oneOf":[` + numbered(250, `{"const":"c%d"}`, ",") + "]}}", payload: "[" + repeated(20_000, `"x"`) + "]", refusal: "does not satisfy"},
		{name: "1 MB of numbers too high", schema: `{"items":{"maximum":1}}`, payload: "[" + repeated(140_000, "1e9999") + "]", refusal: "does not satisfy"},
		{name: "a million levels", schema: arrays, payload: nested(1e6, "[", "", "]"), refusal: "more than 100 levels"},
		{name: "steps that double", schema: `{"allOf":[{"items":{"$ref":"#"}},{"items":{"$ref":"#"}}]}`, payload: nested(60, "[", `"`+strings.Repeat("x", 1e6)+`"`, "]"), refusal: "too many steps"},
		{name: "a pattern that backtracks", schema: `{"pattern":"^(?=(a+)+$)"}`, payload: `"` + strings.Repeat("a", 60) + `b"`, refusal: "too many steps"},
	})
}
