package mask

import (
	"bytes"
	"encoding/json"
	"slices"
	"testing"

	"github.com/weirmq/weir/internal/jsondoc"
)

// FuzzField checks that JSON stays JSON, and that a search by the same path finds nothing but placeholders.
func FuzzField(f *testing.F) {
	f.Add("card.number", []byte(`{"card": {"number": "4111", "type": null}, "amount": 7}`))
	f.Add("$.cards[*].*", []byte(`{"cards": [{"number": 4111}, [{"c\u006fde": true}]]}`))
	f.Add("card.number", []byte(`{"card": {"@value": {"number": "4111"}}}`))
	f.Fuzz(func(t *testing.T, name string, text []byte) {
		field, err := ParseField(name)
		if err != nil || field.path == nil {
			return
		}
		masked := Mask{field}.JSON(text, &Hidden{})
		if len(masked) == 0 || bytes.Equal(masked, []byte(Placeholder)) {
			return
		}
		doc, err := jsondoc.Parse(masked)
		if err != nil || !json.Valid(masked) {
			t.Fatalf("%s became %s", text, masked)
		}
		path, err := jsondoc.ParsePath(name)
		if err == nil && slices.ContainsFunc(path.Find(doc), func(value string) bool { return value != Placeholder }) {
			t.Errorf("%s is still found in %s", name, masked)
		}
	})
}
