package schema_test

import (
	"encoding/json"
	"testing"

	"github.com/weirmq/weir/internal/schema"
	"github.com/weirmq/weir/internal/schema/schematest"
)

// FuzzRecord changes what follows a sample's schema ID. What decodes is JSON, and what that encodes to decodes the same.
func FuzzRecord(f *testing.F) {
	const idBytes = 5
	fake := schematest.Start(f)
	registry, err := schema.Open(schema.Options{URL: fake.URL})
	if err != nil {
		f.Fatal(err)
	}
	f.Cleanup(registry.Close)
	start := func(sample int) int {
		if len(fake.Samples[sample].Headers) > 0 {
			return 0
		}
		return idBytes
	}
	for i, sample := range fake.Samples {
		f.Add(uint8(i), sample.Data[start(i):])
	}
	f.Fuzz(func(t *testing.T, choice uint8, payload []byte) {
		i := int(choice) % len(fake.Samples)
		sample := fake.Samples[i]
		s, r := session(t, registry), sample.Record()
		sample.Part.Set(r, append(sample.Part.Of(r)[:start(i)], payload...))
		decoded, err := s.Decode(r, sample.Part, "", schema.View{})
		if err != nil {
			return
		}
		if !json.Valid(decoded.JSON) {
			t.Fatalf("%s decoded as %q", sample.Name, decoded.JSON)
		}
		encoded, err := s.Encode(r, sample.Part, 0, decoded.JSON)
		if err != nil {
			return
		}
		sample.Part.Set(r, encoded)
		if again, err := s.Decode(r, sample.Part, "", schema.View{}); err != nil || !sameJSON(again.JSON, decoded.JSON) {
			t.Errorf("%s: %s became %s: %v", sample.Name, decoded.JSON, again.JSON, err)
		}
	})
}
