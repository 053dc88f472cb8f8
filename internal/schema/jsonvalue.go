package schema

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/weirmq/weir/internal/jsondoc"
)

// This file has the JSON that Avro's and Protobuf's values share. Its readers take what jsondoc.Parse returned.

// maxExactInteger is the largest whole number that every JSON tool keeps as it is. Larger ones are written as strings.
const maxExactInteger = 1<<53 - 1

func isExact(n int64) bool { return -maxExactInteger <= n && n <= maxExactInteger }

func appendInteger(out []byte, n int64) []byte {
	if isExact(n) {
		return strconv.AppendInt(out, n, 10)
	}
	return append(strconv.AppendInt(append(out, '"'), n, 10), '"')
}

func isFinite(f float64) bool { return !math.IsNaN(f) && !math.IsInf(f, 0) }

func appendFloat(out []byte, f float64, bits int) []byte {
	if !isFinite(f) {
		return appendString(out, strings.NewReplacer("+Inf", "Infinity", "-Inf", "-Infinity").Replace(fmt.Sprint(f)))
	}
	format := byte('f')
	if size := math.Abs(f); size != 0 && (size < 1e-6 || size >= 1e15) {
		format = 'e'
	}
	return strconv.AppendFloat(out, f, format, -1, bits)
}

// appendString takes UTF-8.
func appendString[T string | []byte](out []byte, text T) []byte {
	out = append(out, '"')
	for i := range len(text) {
		switch c := text[i]; {
		case c == '"' || c == '\\':
			out = append(out, '\\', c)
		case c == '\n':
			out = append(out, `\n`...)
		case c < ' ':
			out = fmt.Appendf(out, `\u%04x`, c)
		default:
			out = append(out, c)
		}
	}
	return append(out, '"')
}

func appendBytes(out, data []byte) []byte {
	return append(base64.StdEncoding.AppendEncode(append(out, '"'), data), '"')
}

// appendSeparator goes before each member or element.
func appendSeparator(out []byte) []byte {
	if last := out[len(out)-1]; last == '{' || last == '[' {
		return out
	}
	return append(out, ',')
}

func appendName[T string | []byte](out []byte, name T) []byte {
	return append(appendString(appendSeparator(out), name), ':')
}

func numberText(v any) string {
	if number, is := v.(json.Number); is {
		return number.String()
	}
	text, _ := v.(string)
	return text
}

// wholeText also takes 7.0, as data frames write it.
func wholeText(v any) string { return strings.TrimSuffix(numberText(v), ".0") }

func readInteger(v any, bits int) (int64, error) {
	n, err := strconv.ParseInt(wholeText(v), 10, bits)
	if err != nil {
		return 0, fmt.Errorf("it must be a whole number of %d bits", bits)
	}
	return n, nil
}

func readUnsigned(v any, bits int) (uint64, error) {
	n, err := strconv.ParseUint(wholeText(v), 10, bits)
	if err != nil {
		return 0, fmt.Errorf("it must be a whole number of %d bits, and not negative", bits)
	}
	return n, nil
}

func readFloat(v any, bits int) (float64, error) {
	f, err := strconv.ParseFloat(numberText(v), bits)
	if err != nil {
		return 0, fmt.Errorf("it must be a number that fits %d bits", bits)
	}
	return f, nil
}

func readBytes(v any) ([]byte, error) {
	text, isText := v.(string)
	data, err := base64.StdEncoding.DecodeString(text)
	if !isText || err != nil {
		return nil, errors.New("it must be bytes in base64")
	}
	return data, nil
}

// readAs takes what, such as "a string", for its error.
func readAs[T any](v any, what string) (T, error) {
	value, is := v.(T)
	if !is {
		return value, errors.New("it must be " + what)
	}
	return value, nil
}

// parseEdited refuses a name that an object has twice, of which one would be lost without a word.
func parseEdited(text []byte) (any, error) {
	if jsondoc.Depth(text) > 2*maxDepth {
		return nil, errTooDeep
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if err := findRepeatedName(decoder); err != nil {
		return nil, err
	}
	return jsondoc.Parse(text)
}

func findRepeatedName(decoder *json.Decoder) error {
	opening, err := decoder.Token()
	if _, nested := opening.(json.Delim); err != nil || !nested {
		return err
	}
	names := map[json.Token]bool{}
	for decoder.More() {
		if opening == json.Delim('{') {
			name, err := decoder.Token()
			if err != nil {
				return err
			}
			if names[name] {
				return fmt.Errorf("it has %.40q twice; keep the one that you mean", name)
			}
			names[name] = true
		}
		if err := findRepeatedName(decoder); err != nil {
			return err
		}
	}
	_, err = decoder.Token()
	return err
}
