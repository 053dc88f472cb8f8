package yamlfile

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// Scalar reads a single value with parse. An error from parse follows the quoted value in a message, so it reads
// "is not a ..." and does not repeat the text.
func Scalar[T any](dst *T, schema Schema, parse func(string) (T, error)) Value {
	return scalarValue(dst, schema, parse, quoteValue)
}

// Secret is Scalar for text that must never be shown.
func Secret[T any](dst *T, parse func(string) (T, error)) Value {
	v := scalarValue(dst, Schema{Type: []string{"string"}}, parse, func(string) string { return "the value" })
	read := v.read
	v.read = func(r *reader, n *node) {
		text, _ := expand(n.text, r.Env) // read reports the error
		n.secret = strings.TrimSpace(text)
		read(r, n)
	}
	return v
}

func scalarValue[T any](dst *T, schema Schema, parse func(string) (T, error), quote func(string) string) Value {
	return Value{
		read: func(r *reader, n *node) {
			text, ok := r.text(n)
			if !ok {
				return
			}
			value, err := parse(text)
			if err != nil {
				r.fail(n.at, "%s %v", quote(cmp.Or(n.written, n.text)), err)
				return
			}
			*dst = value
		},
		schema: func() *Schema { s := schema; return &s },
		show:   func() string { return fmt.Sprint(*dst) },
	}
}

// quoteValue cites a value as the file has it, before variables are expanded, unless it looks like it holds credentials.
func quoteValue(raw string) string {
	raw = unmask.Replace(raw)
	if len(raw) > 80 || strings.ContainsAny(raw, "@=\n") || strings.Contains(raw, ":-") || strings.Contains(raw, ": ") {
		return "the value"
	}
	return strconv.Quote(raw)
}

// String reads any text but the empty one.
func String(dst *string) Value {
	return Scalar(dst, Schema{Type: []string{"string", "number"}}, func(text string) (string, error) {
		if text == "" {
			return "", errors.New("is empty; give a value or remove the key")
		}
		return text, nil
	})
}

const namePunctuation = "_.-"

func inName(r rune) bool {
	return unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune(namePunctuation, r)
}

// Name reads a short name that is safe in a metric label or a storage key.
func Name(dst *string) Value { return NameUpTo(dst, 63) }

// NameUpTo is Name with another limit on its length.
func NameUpTo(dst *string, length int) Value {
	return Scalar(dst, Schema{Type: []string{"string", "integer"}}, func(text string) (string, error) {
		if text == "" || strings.ContainsAny(text[:1], namePunctuation) || utf8.RuneCountInString(text) > length || strings.TrimFunc(text, inName) != "" {
			return "", fmt.Errorf("is not a name: use up to %d letters, digits, '.', '_' and '-', starting with a letter or digit", length)
		}
		return text, nil
	})
}

// Enum reads one of choices, in any case and with '-' or ' ' for '_'.
func Enum[T ~string](dst *T, choices ...T) Value {
	words := make([]string, len(choices))
	for i, choice := range choices {
		words[i] = string(choice)
	}
	return Scalar(dst, Schema{Enum: words}, func(text string) (T, error) {
		if i := slices.IndexFunc(words, func(word string) bool { return fold(word) == fold(text) }); i >= 0 {
			return choices[i], nil
		}
		return "", fmt.Errorf("is not one of %s%s", strings.Join(words, ", "), Suggest(text, words))
	})
}

var separators = strings.NewReplacer("-", "_", " ", "_")

func fold(word string) string { return separators.Replace(strings.ToLower(word)) }

// Bool reads true or false, and YAML 1.1's yes, no, on and off.
func Bool(dst *bool) Value {
	return Scalar(dst, Schema{Type: []string{"boolean"}}, func(text string) (bool, error) {
		switch strings.ToLower(text) {
		case "true", "yes", "on":
			return true, nil
		case "false", "no", "off":
			return false, nil
		}
		return false, errors.New("is neither true nor false" + Suggest(text, []string{"true", "false"}))
	})
}

// Int reads a whole number from lowest to highest.
func Int[T ~int | ~int16 | ~int32 | ~int64](dst *T, lowest, highest T) Value {
	schema := Schema{Type: []string{"integer"}, Minimum: new(int64(lowest)), Maximum: new(int64(highest))}
	return Scalar(dst, schema, func(text string) (T, error) {
		n, err := parseInt(text)
		if err == nil && (n < int64(lowest) || n > int64(highest)) {
			err = fmt.Errorf("is out of range: use %d to %d", lowest, highest)
		}
		return T(n), err
	})
}

// Size reads a number of bytes from lowest to highest, such as 512, 1MB or 1 MiB.
func Size(dst *int64, lowest, highest int64) Value {
	schema := Schema{Type: []string{"string", "integer"}, Pattern: `^[0-9][0-9_.]* ?([kKmMgGtT][iI]?)?[bB]?$`, Minimum: &lowest}
	v := Scalar(dst, schema, func(text string) (int64, error) {
		n, err := ParseSize(text)
		if err == nil && (n < lowest || n > highest) {
			err = fmt.Errorf("is out of range: use %s to %s", FormatSize(lowest), FormatSize(highest))
		}
		return n, err
	})
	v.show = func() string { return FormatSize(*dst) }
	return v
}

// Duration reads a length of time from lowest to highest, such as 100ms, 1h30m or 7d. It needs a unit.
func Duration(dst *time.Duration, lowest, highest time.Duration) Value {
	schema := Schema{Type: []string{"string"}, Pattern: `^([0-9.]+ ?[a-zA-Zµ]+ ?)+$`}
	if lowest == 0 {
		schema = Schema{AnyOf: []*Schema{new(schema), {Type: []string{"integer"}, Minimum: new(int64(0)), Maximum: new(int64(0))}}}
	}
	v := Scalar(dst, schema, func(text string) (time.Duration, error) {
		d, err := parseDuration(text)
		if err == nil && (d < lowest || d > highest) {
			err = fmt.Errorf("is out of range: use %s to %s", FormatDuration(lowest), FormatDuration(highest))
		}
		return d, err
	})
	v.show = func() string { return FormatDuration(*dst) }
	return v
}

// Address reads host:port to listen on. Port 0 takes any free port, and no host means every interface.
func Address(dst *string) Value {
	return Scalar(dst, Schema{Type: []string{"string"}, Pattern: `:[0-9]+$`}, func(text string) (string, error) {
		_, _, err := SplitAddress(text)
		return text, err
	})
}

// SplitAddress splits host:port. Its errors are worded for Scalar.
func SplitAddress(text string) (host string, port uint16, err error) {
	if strings.Contains(text, "://") {
		return "", 0, errors.New("is a URL; write only host:port, such as 127.0.0.1:9092")
	}
	host, digits, err := net.SplitHostPort(text)
	if err != nil || strings.ContainsAny(host, " /@,") {
		return "", 0, errors.New("is not host:port, such as 127.0.0.1:9092 or '[::1]:9092'")
	}
	n, err := strconv.ParseUint(digits, 10, 16)
	if err != nil {
		return "", 0, errors.New("needs a port from 0 to 65535")
	}
	return host, uint16(n), nil
}
