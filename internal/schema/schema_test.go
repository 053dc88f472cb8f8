package schema_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/sr"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/weirmq/weir/internal/jsondoc"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/schema"
	"github.com/weirmq/weir/internal/schema/schematest"
)

func open(t *testing.T, url, dir string) *schema.Registry {
	r, err := schema.Open(schema.Options{URL: url, Dir: dir})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(r.Close)
	return r
}

func session(t *testing.T, r *schema.Registry) *schema.Session {
	return r.PatientSession(t.Context(), time.Minute)
}

func framed(id uint32, payload string) *wire.Record {
	return &wire.Record{Value: schematest.Frame(id, payload)}
}

func wantVerdict(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || schema.Pending(err) != nil || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v, want a verdict with %q", err, words)
	}
}

func sameJSON(a, b []byte) bool {
	first, errFirst := jsondoc.Parse(a)
	second, errSecond := jsondoc.Parse(b)
	return errFirst == nil && errSecond == nil && reflect.DeepEqual(first, second)
}

func TestRecordsOfRealSerializers(t *testing.T) {
	t.Parallel()
	fake := schematest.Start(t)
	registry := open(t, fake.URL, "")
	for _, sample := range fake.Samples {
		t.Run(sample.Name, func(t *testing.T) {
			s, r := session(t, registry), sample.Record()
			if err := s.Check(r, sample.Part, sample.Topic, sample.Strategy); err != nil {
				t.Fatal(err)
			}
			decoded, err := s.Decode(r, sample.Part, "", schema.View{})
			if err != nil || !sameJSON(decoded.JSON, sample.Decoded) {
				t.Fatalf("decoded as %s, %v; want %s", decoded.JSON, err, sample.Decoded)
			}
			encoded, err := s.Encode(r, sample.Part, 0, decoded.JSON)
			if err != nil || decoded.Type != "json" && !bytes.Equal(encoded, sample.Data) {
				t.Errorf("encoded as %q, %v; want %q", encoded, err, sample.Data)
			}
			if sample.Name != "avro bytes" {
				sample.Part.Set(r, sample.Data[:len(sample.Data)-1])
				wantVerdict(t, s.Check(r, sample.Part, sample.Topic, sample.Strategy), "does not fit its schema")
			}
		})
	}
}

func TestASchemaMustBeItsSubjects(t *testing.T) {
	t.Parallel()
	fake := schematest.Start(t)
	s := session(t, open(t, fake.URL, ""))
	r := fake.Sample("avro").Record()
	wantVerdict(t, s.Check(r, schema.Value, "other", schema.TopicName), `not registered under the subject "other-value"`)
	wantVerdict(t, s.Check(r, schema.Value, "other", schema.TopicRecordName), `"other-avro.pay.Payment"`)
	wantVerdict(t, s.Check(framed(1<<31, ""), schema.Value, "avro", schema.RecordName), "does not have")
	wantVerdict(t, s.Check(&wire.Record{Value: []byte("{}")}, schema.Value, "avro", schema.TopicName), "names no schema")
	wantVerdict(t, s.Check(framed(9, `{"id":"p","card":{}}`), schema.Value, "json", schema.TopicName), `lacks the required ["number"]`)
}

func TestAnOutageIsNoVerdictAndSchemasOutliveIt(t *testing.T) {
	t.Parallel()
	fake, dir := schematest.Start(t), t.TempDir()
	check := func(r *schema.Registry, name string) error {
		return session(t, r).Check(fake.Sample(name).Record(), schema.Value, name, schema.TopicName)
	}
	if err := check(open(t, fake.URL, dir), "protobuf"); err != nil {
		t.Fatal(err)
	}
	for _, status := range []int32{http.StatusServiceUnavailable, http.StatusUnauthorized, http.StatusNotFound, http.StatusOK, http.StatusFound} {
		fake.Status.Store(status)
		restarted := open(t, fake.URL, dir)
		if err := check(restarted, "protobuf"); err != nil {
			t.Errorf("under status %d, a remembered schema gave %v", status, err)
		}
		if err := check(restarted, "avro"); schema.Pending(err) == nil {
			t.Errorf("under status %d, a new schema gave %v", status, err)
		}
	}
	if err := check(open(t, fake.URL+"/another", dir), "protobuf"); schema.Pending(err) == nil {
		t.Errorf("another registry's ID was taken from disk: %v", err)
	}
}

func TestUnknownIsNotRemembered(t *testing.T) {
	t.Parallel()
	fake := schematest.Start(t)
	registry, next := open(t, fake.URL, ""), fake.Add("first-value", sr.Schema{Schema: `"int"`})+1
	wantVerdict(t, session(t, registry).Check(framed(next, "\x02"), schema.Value, "late", schema.TopicName), "not registered")
	if id := fake.Add("late-value", sr.Schema{Schema: `"long"`}); id != next {
		t.Fatalf("the schema got ID %d, not %d", id, next)
	}
	if err := session(t, registry).Check(framed(next, "\x02"), schema.Value, "late", schema.TopicName); err != nil {
		t.Error(err)
	}
}

func TestAFloodOfUnknownIDsCostsFewRequests(t *testing.T) {
	t.Parallel()
	fake := schematest.Start(t)
	registry, arrived := open(t, fake.URL, ""), time.Now()
	for pending := new(schema.PendingError); pending != nil; {
		pending = nil
		s := registry.Session(arrived)
		for id := range uint32(3000) {
			err := s.Check(framed(1000+id, ""), schema.Value, "avro", schema.TopicName)
			if p := schema.Pending(err); p != nil {
				pending = p
			} else {
				wantVerdict(t, err, "not registered")
			}
		}
		if pending != nil && !pending.Wait(t.Context(), arrived.Add(time.Minute)) {
			t.Fatal(pending)
		}
	}
	if n := fake.Requests.Load(); n > 300 {
		t.Errorf("3,000 IDs took %d requests", n)
	}
	if err := session(t, registry).Check(fake.Sample("avro").Record(), schema.Value, "avro", schema.TopicName); err != nil {
		t.Errorf("the subject's own schema, amid the flood: %v", err)
	}
}

func TestCostlySchemasAndRecordsAreRefused(t *testing.T) {
	t.Parallel()
	elsewhere := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("a schema's URL was fetched") }))
	t.Cleanup(elsewhere.Close)
	file, _ := filepath.Abs("schematest/testdata/card.proto")

	doubling := `{"type":"record","name":"R0","fields":[]}`
	for i := range 40 {
		doubling = fmt.Sprintf(`{"type":"record","name":"R%d","fields":[{"name":"a","type":%s},{"name":"b","type":"R%d"}]}`, i+1, doubling, i)
	}
	var nested []byte
	for range 200 {
		nested = protowire.AppendBytes([]byte{0x0a}, nested)
	}
	const tree = `syntax = "proto3"; message T { repeated T t = 1; }`
	fake := schematest.Start(t)
	registry := open(t, fake.URL, "")
	for i, c := range []struct {
		kind                  sr.SchemaType
		schema, payload, says string
	}{
		{sr.TypeAvro, `{"type":"string","doc":"` + strings.Repeat("x", 1<<20) + `"}`, "", "more than 1 MiB"},
		{sr.TypeAvro, strings.Repeat(`{"type":"array","items":`, 300) + `"int"` + strings.Repeat("}", 300), "", "more than 256 levels"},
		{sr.TypeAvro, `{"type":"record","name":"R","fields":[{"name":"r","type":"R"}]}`, "", "more than 100 levels"},
		{sr.TypeAvro, doubling, "", "far more values than bytes"},
		{sr.TypeAvro, `{"type":"array","items":"null"}`, string(binary.AppendVarint(nil, 1<<60)), "far more values than bytes"},
		{sr.TypeAvro, `"string"`, string(binary.AppendVarint(nil, 1<<60)), "ends too early"},
		{sr.TypeProtobuf, strings.Repeat("message M {", 300) + strings.Repeat("}", 300), "\x00", "more than 256 levels"},
		{sr.TypeProtobuf, `syntax = "proto3"; import "` + file + `"; message M {}`, "\x00", "not among the schema's references"},
		{sr.TypeProtobuf, tree, "\x00" + string(nested), "more than 100 levels"},
		{sr.TypeProtobuf, tree, "\x00" + strings.Repeat("\x0a\x00", 300_000), "values"},
		{sr.TypeProtobuf, tree, "\x02\x0e", "name no message"},
		{sr.TypeJSON, `{"$ref":"` + elsewhere.URL + `/s.json"}`, "{}", "nothing else is fetched"},
		{sr.TypeJSON, `{"$schema":"` + elsewhere.URL + `/s.json"}`, "{}", "nothing else is fetched"},
		{sr.TypeJSON, `{"$ref":"file://` + file + `"}`, "{}", "nothing else is fetched"},
		{sr.TypeJSON, `{"$ref":"#"}`, "{}", "does not satisfy"},
		{sr.TypeJSON, `{"allOf":[{"items":{"$ref":"#"}},{"items":{"$ref":"#"}}]}`, strings.Repeat("[", 60) + strings.Repeat("]", 60), "too many steps"},
		{sr.TypeJSON, `{}`, strings.Repeat("[", 200) + strings.Repeat("]", 200), "more than 100 levels"},
	} {
		topic := fmt.Sprint("t", i)
		id := fake.Add(topic+"-value", sr.Schema{Type: c.kind, Schema: c.schema})
		wantVerdict(t, session(t, registry).Check(framed(id, c.payload), schema.Value, topic, schema.TopicName), c.says)
	}
}

func TestAnEditKeepsUnknownProtobufFields(t *testing.T) {
	t.Parallel()
	fake := schematest.Start(t)
	id := fake.Add("t-value", sr.Schema{Type: sr.TypeProtobuf, Schema: `syntax = "proto3"; import "confluent/meta.proto"; import "google/protobuf/any.proto";
		message M { string id = 1 [(confluent.field_meta).tags = "PII"]; repeated M parts = 2; google.protobuf.Any extra = 3; }`})
	const part, extra, unknown = "\x12\x02\x48\x07", "\x1a\x07\x0a\x01u\x12\x02\x08\x01", "\x52\x02hi"
	s, r := session(t, open(t, fake.URL, "")), framed(id, "\x00\x0a\x01a"+part+extra+unknown)
	decoded, err := s.Decode(r, schema.Value, "", schema.View{})
	if err != nil {
		t.Fatal(err)
	}
	encoded, err := s.Encode(r, schema.Value, 0, bytes.Replace(decoded.JSON, []byte(`"a"`), []byte(`"b"`), 1))
	if want := schematest.Frame(id, "\x00\x0a\x01b"+part+extra+unknown); err != nil || !bytes.Equal(encoded, want) {
		t.Errorf("%s was encoded as %q, %v; want %q", decoded.JSON, encoded, err, want)
	}
	hidden, err := s.Decode(r, schema.Value, "", schema.View{OnlySet: true, Opaque: "-"})
	if want := `{"id":"a","parts":[{"@unknown":"-"}],"extra":{"type_url":"u","value":"-"},"@unknown":"-"}`; err != nil || string(hidden.JSON) != want {
		t.Errorf("got %s, %v; want %s", hidden.JSON, err, want)
	}
}

func TestAvroJSONTellsEveryBranchOfAUnion(t *testing.T) {
	t.Parallel()
	fake := schematest.Start(t)
	id := fake.Add("t-value", sr.Schema{Schema: `["null","int","long","float","string","bytes",{"type":"map","values":"int"},
		{"type":"enum","name":"E","symbols":["A"]},{"type":"record","name":"R","fields":[{"name":"a","type":"int"}]},
		{"type":"fixed","name":"D","size":2,"logicalType":"decimal","precision":4,"scale":1}]`})
	s := session(t, open(t, fake.URL, ""))
	for _, text := range []string{
		`null`, `7`, `"A"`, `{"a":1}`, `{"@@type":1}`, `{"@type":"R","a":1}`, `{"@type":"int","@value":7}`, `{"@type":"E","@value":"A"}`,
		`{"@type":"long","@value":"9007199254740993"}`, `{"@type":"float","@value":"-Infinity"}`, `{"@type":"bytes","@value":""}`, `{"@type":"D","@value":"-999.9"}`,
	} {
		encoded, err := s.Encode(&wire.Record{}, schema.Value, id, []byte(text))
		decoded, errDecode := s.Decode(&wire.Record{Value: encoded}, schema.Value, "", schema.View{})
		if err != nil || errDecode != nil || string(decoded.JSON) != text {
			t.Errorf("%s came back as %s: %v, %v", text, decoded.JSON, err, errDecode)
		}
	}
	for text, says := range map[string]string{
		`true`: "must be one of", `1.5`: "whole number", `{"@type":"R"}`: `lacks the field "a"`, `{"@type":"R","a":1,"b":2}`: `no field "b"`,
		`{"a":1,"a":2}`: "twice", `{"@type":"D","@value":"0.01"}`: "1 of them after the point",
	} {
		_, err := s.Encode(&wire.Record{}, schema.Value, id, []byte(text))
		wantVerdict(t, err, says)
	}
}
