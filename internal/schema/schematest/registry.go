// Package schematest gives tests a schema registry, and records that real serializers wrote.
package schematest

import (
	"cmp"
	_ "embed"
	"encoding/binary"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/schema"
)

// serialized is the output of testdata/serialize.py.
//
//go:embed testdata/serialized.json
var serialized []byte

// Sample is a value or a key that one of confluent-kafka's serializers wrote.
type Sample struct {
	Name, Topic string
	Part        schema.Part
	Strategy    schema.Strategy
	Data        []byte
	Headers     map[string][]byte
	Decoded     json.RawMessage
}

// Record returns a record with the sample as its part.
func (s *Sample) Record() *wire.Record {
	r := &wire.Record{}
	s.Part.Set(r, slices.Clone(s.Data))
	for name, value := range s.Headers {
		r.Headers = append(r.Headers, wire.Header{Key: []byte(name), Value: value})
	}
	return r
}

// Registry is a fake on loopback that has the samples' schemas.
type Registry struct {
	URL     string
	Samples []Sample
	// Requests counts all that arrive. While Status is not 0, each gets that for its response.
	Requests atomic.Int64
	Status   atomic.Int32

	t    testing.TB
	fake *srfake.Registry
}

// Start returns a Registry that lasts until the end of the test.
func Start(t testing.TB, options ...srfake.Option) *Registry {
	var recorded struct {
		Schemas []sr.SubjectSchema
		Records []Sample
	}
	if err := json.Unmarshal(serialized, &recorded); err != nil {
		t.Fatal(err)
	}
	r := &Registry{Samples: recorded.Records, t: t, fake: srfake.NewRegistry(options...)}
	slices.SortFunc(recorded.Schemas, func(a, b sr.SubjectSchema) int { return cmp.Compare(a.ID, b.ID) })
	numbers := map[string]int{} // by the path that asks for them
	var guids []string          // each that was recorded, and the fake's own for that schema
	for _, s := range recorded.Schemas {
		r.fake.SeedSchema(s.Subject, s.Version, s.ID, s.Schema)
		seeded, _ := r.fake.GetSchema(s.Subject, s.Version)
		numbers["/schemas/guids/"+s.GUID+"/ids"] = s.ID
		guids = append(guids, s.GUID, seeded.GUID)
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		r.Requests.Add(1)
		if status := r.Status.Load(); status != 0 {
			w.WriteHeader(int(status))
			return
		}
		if number, recorded := numbers[request.URL.Path]; recorded {
			_ = json.NewEncoder(w).Encode([]sr.ContextID{{Context: ".", ID: number}})
			return
		}
		request.URL.Path = strings.NewReplacer(guids...).Replace(request.URL.Path)
		r.fake.Handler().ServeHTTP(w, request)
	}))
	t.Cleanup(server.Close)
	r.URL = server.URL
	return r
}

// Sample returns the one with this name.
func (r *Registry) Sample(name string) *Sample {
	i := slices.IndexFunc(r.Samples, func(s Sample) bool { return s.Name == name })
	if i < 0 {
		r.t.Fatalf("there is no sample %q", name)
	}
	return &r.Samples[i]
}

// Add registers a schema, unchecked for compatibility, and returns its ID.
func (r *Registry) Add(subject string, s sr.Schema) uint32 {
	r.t.Helper()
	_ = r.fake.SetCompat(subject, sr.CompatNone) // it fails for a new subject, whose first version needs none
	id, _, err := r.fake.RegisterSchema(subject, s)
	if err != nil {
		r.t.Fatal(err)
	}
	return uint32(id)
}

// Share registers the schema of a sample that is framed by its number under one more subject.
func (r *Registry) Share(name, subject string) {
	s := r.Sample(name)
	found, _ := r.fake.GetSchema(s.Topic+"-"+string(s.Part), 1)
	version := 1
	for _, taken := r.fake.GetSchema(subject, version); taken; _, taken = r.fake.GetSchema(subject, version) {
		version++
	}
	r.fake.SeedSchema(subject, version, int(binary.BigEndian.Uint32(s.Data[1:])), found.Schema)
}

// Frame puts a schema's ID before a payload.
func Frame(id uint32, payload string) []byte {
	return append(binary.BigEndian.AppendUint32([]byte{0}, id), payload...)
}
