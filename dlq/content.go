package dlq

import (
	"encoding/json"
	"strings"

	"github.com/weirmq/weir/dlq/internal/input"
	"github.com/weirmq/weir/internal/jsondoc"
)

// maxTerms bounds a filter's headers, and its fields.
const maxTerms = 1000

// Term is a header or a field, and the value that it must have.
type Term struct {
	Name, Value string
}

func (t Term) String() string { return t.Name + "=" + t.Value }

// addTerm reads NAME=VALUE. Its errors do not repeat the value, which is a user's data.
func addTerm(terms *[]Term, parameter, text string) error {
	name, value, _ := strings.Cut(text, "=")
	switch {
	case name == "" || value == "": // an unset variable must not choose all records that lack the field
		return input.BadRequest("%s takes NAME=VALUE with neither empty, such as customer.id=7", parameter)
	case len(*terms) == maxTerms:
		return input.BadRequest("%s is given more than %d times; use several commands", parameter, maxTerms)
	case parameter == "where":
		if _, _, err := ParseField(name); err != nil {
			return err
		}
	}
	*terms = append(*terms, Term{name, value})
	return nil
}

// ParseField reads the name of a field in Filter.Where: a path in the value, or after $key one in the key.
// The path is empty for $key and $value themselves.
func ParseField(name string) (path []string, inKey bool, err error) {
	if name == "$key" || name == "$value" {
		return nil, name == "$key", nil
	}
	dotted, inKey := strings.CutPrefix(name, "$key.")
	path, err = jsondoc.ParsePath(dotted)
	if err != nil {
		return nil, false, input.BadRequest("where: %.100q %v", name, err)
	}
	return path, inKey, nil
}

// ByContent reports whether the filter looks inside records. A purge by such a filter erases a person's records, wherever they are.
func (f *Filter) ByContent() bool { return f.Key != nil || len(f.Headers)+len(f.Where) > 0 }

// Decoded has the key and the value of a record as JSON, where they name a schema of the sidecar's registry.
// An import encodes again what has been edited here.
type Decoded struct {
	KeySchema    *Schema         `json:"key_schema,omitempty"`
	DecodedKey   json.RawMessage `json:"decoded_key,omitempty"`
	ValueSchema  *Schema         `json:"value_schema,omitempty"`
	DecodedValue json.RawMessage `json:"decoded_value,omitempty"`
}

// Schema is the one that a key or a value names, by its ID or else by its GUID.
type Schema struct {
	ID   uint32 `json:"id,omitempty"`
	GUID string `json:"guid,omitempty"`
	Type string `json:"type,omitempty"` // avro, protobuf or json
	Name string `json:"name,omitempty"`
	// Checksums tell an import which has been edited: the bytes, or the JSON.
	Checksums string `json:"checksums,omitempty"`
	// Error says why there is no JSON.
	Error string `json:"error,omitempty"`
}
