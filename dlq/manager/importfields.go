package manager

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
)

// fieldNames returns the names of a valid line's fields. It refuses a name that any object of the line has
// twice, of which the decoder would keep the last without a word. Like the decoder, it ignores case.
func fieldNames(line []byte) (map[string]bool, error) {
	decoder := json.NewDecoder(bytes.NewReader(line))
	decoder.UseNumber()
	return skipValue(decoder)
}

// skipValue reads one value, and returns its fields' names if it is an object. Decoding the line has bounded the depth.
func skipValue(decoder *json.Decoder) (map[string]bool, error) {
	opening, err := decoder.Token()
	if _, nested := opening.(json.Delim); err != nil || !nested {
		return nil, err
	}
	names := map[string]bool{}
	for decoder.More() {
		if opening == json.Delim('{') {
			token, err := decoder.Token()
			if err != nil {
				return nil, err
			}
			name := strings.ToLower(strings.ToUpper(fmt.Sprint(token)))
			if names[name] {
				return nil, fmt.Errorf("it has %.40q twice; keep the one that you mean", name)
			}
			names[name] = true
			if name == "decoded_key" || name == "decoded_value" { // a record's own names, which its schema judges
				if err := decoder.Decode(new(json.RawMessage)); err != nil {
					return nil, err
				}
				continue
			}
		}
		if _, err := skipValue(decoder); err != nil {
			return nil, err
		}
	}
	_, err = decoder.Token()
	return names, err
}
