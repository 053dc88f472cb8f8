package manager

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"hash"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/internal/jsondoc"
	"github.com/weirmq/weir/internal/schema"
	"github.com/weirmq/weir/policy/mask"
)

// encodeEdits replaces a line's key and value where their JSON has been edited, and drops that JSON.
// What has not been edited keeps its bytes, and needs no registry.
func (im *importer) encodeEdits(line *importLine) error {
	decoded := line.Decoded
	line.Decoded = dlq.Decoded{}
	return cmp.Or(
		im.encodeEdit(line, schema.Key, &line.Key, decoded.DecodedKey, decoded.KeySchema),
		im.encodeEdit(line, schema.Value, &line.Value, decoded.DecodedValue, decoded.ValueSchema),
	)
}

func (im *importer) encodeEdit(line *importLine, part schema.Part, data *dlq.Data, text json.RawMessage, described *dlq.Schema) error {
	if text == nil {
		return nil
	}
	described = cmp.Or(described, &dlq.Schema{})
	name, record := "decoded_"+string(part), line.wireRecord()
	ofBytes, ofJSON, exported := strings.Cut(described.Checksums, "-")
	switch {
	case ofJSON == jsonChecksum(described.ID, text) && (line.given[string(part)] || *data != nil):
		return nil
	case bytes.Contains(text, []byte(mask.Placeholder)) || line.Batch != nil:
		return fmt.Errorf(`%q is masked, or stands beside a "batch"`, name)
	case exported && line.given[string(part)] && ofBytes != bytesChecksum(*data):
		return fmt.Errorf("both %q and %q have been changed; remove the one that you do not mean", part, name)
	case !exported && im.decodesAs(line, part, described.ID, text):
		return nil
	}
	encoded, err := im.decoders.of[part].Encode(&record, part, described.ID, text)
	if err != nil && described.ID == 0 && !schema.Framed(&record, part) {
		return fmt.Errorf(`%q has no schema; name one with "%s_schema": {"id": ID}`, name, part)
	} else if err != nil {
		return fmt.Errorf("%q %w", name, err)
	}
	*data = encoded
	return nil
}

// decodesAs tells an untouched part from an edited one where the line has no checksums.
func (im *importer) decodesAs(line *importLine, part schema.Part, id uint32, text []byte) bool {
	decoded, err := im.decoders.decode(new(line.wireRecord()), part, schema.View{})
	return err == nil && jsonChecksum(decoded.ID.Number, decoded.JSON) == jsonChecksum(cmp.Or(id, decoded.ID.Number), text)
}

func bytesChecksum(data []byte) string { return fmt.Sprintf("%016x", xxhash.Sum64(data)) }

// jsonChecksum covers a schema's ID and what valid JSON means, since tools change its spelling and the order of its members.
func jsonChecksum(id uint32, text []byte) string {
	sum := xxhash.New()
	doc, _ := jsondoc.Parse(text)
	fmt.Fprint(sum, id, ":")
	hashJSON(sum, doc)
	return fmt.Sprintf("%016x", sum.Sum64())
}

func hashJSON(sum hash.Hash, doc any) {
	switch doc := doc.(type) {
	case map[string]any:
		fmt.Fprintf(sum, "{%d:", len(doc))
		for _, name := range slices.Sorted(maps.Keys(doc)) {
			hashJSON(sum, name)
			hashJSON(sum, doc[name])
		}
	case []any:
		fmt.Fprintf(sum, "[%d:", len(doc))
		for _, element := range doc {
			hashJSON(sum, element)
		}
	case string:
		fmt.Fprintf(sum, "'%d:%s", len(doc), doc)
	case json.Number:
		fmt.Fprint(sum, "#", normalNumber(doc.String()), ":")
	default:
		fmt.Fprint(sum, doc, ":")
	}
}

// normalNumber spells 1500, 1500.0 and 1.5e3 alike, and loses no digit.
func normalNumber(number string) string {
	mantissa, power, _ := strings.Cut(strings.ToLower(number), "e")
	exponent, _ := strconv.Atoi(power)
	unsigned, negative := strings.CutPrefix(mantissa, "-")
	whole, fraction, _ := strings.Cut(unsigned, ".")
	digits := strings.TrimRight(whole+fraction, "0")
	if digits == "" {
		return "0"
	}
	return fmt.Sprint(negative, " ", strings.TrimLeft(digits, "0"), "e", exponent+len(whole)-len(digits))
}
