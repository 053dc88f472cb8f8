package mask

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/weirmq/weir/internal/kafka/wire"
)

func maskOf(t rapid.TB, fields string) (m Mask) {
	for text := range strings.FieldsSeq(fields) {
		f, err := ParseField(text)
		if err != nil {
			t.Fatalf("%s %v", text, err)
		}
		m = append(m, f)
	}
	return m
}

func TestJSON(t *testing.T) {
	for _, c := range []struct{ fields, text, want string }{
		{"card.number", `{ "card" : { "number" : "4111", "exp":1e999 } , "n":1.0}`, `{ "card" : { "number" : "#", "exp":1e999 } , "n":1.0}`},
		{"card.number", `{"card":{"number":1,"number":[2]},"card":{"NUMBER":{"a":3}}}`, `{"card":{"number":"#","number":"#"},"card":{"NUMBER":"#"}}`},
		{"card.number", `{"c\u0061rd":{"numb\u0065r":1}}`, `{"c\u0061rd":{"numb\u0065r":"#"}}`},
		{"card.number", `[{"card":[[{"number":1}],{"number":2,"a":3}]}]`, `[{"card":[[{"number":"#"}],{"number":"#","a":3}]}]`},
		{"card.number", `{"card.number":1,"card.exp":2,"number":3,"card":null}`, `{"card.number":"#","card.exp":2,"number":3,"card":null}`},
		{"card.number", `{"card":"{\"number\":1}"}`, `{"card":"#"}`},
		{"card.number", `"{\"card\":{\"number\":1}}"`, `"#"`},
		{"card.number", `{"card":{"number":4111`, `#`},
		{"card.number", `{} {"card":{"number":1}}`, `#`},
		{"card.number", "\x00\x00\x00\x00\x01\x084111", `#`},
		{"card.number", strings.Repeat("[", 20000) + strings.Repeat("]", 20000), `#`},
		{"*.pan", `{"id":"x","a":{"pan":1},"b":"{\"pan\":2}"}`, `{"id":"x","a":{"pan":"#"},"b":"#"}`},
		{"$.a[*].pan b.*.pan c.0.pan", `{"a":[{"pan":1}],"b":[{"pan":2}],"c":[{"pan":3}]}`, `{"a":[{"pan":"#"}],"b":[{"pan":"#"}],"c":[{"pan":"#"}]}`},
		{"$key", `not JSON`, `not JSON`},
	} {
		got := maskOf(t, c.fields).JSON([]byte(c.text), new(Hidden))
		if want := strings.ReplaceAll(c.want, "#", Placeholder); string(got) != want {
			t.Errorf("%s of %.80s:\n got %.80s\nwant %s", c.fields, c.text, got, want)
		}
	}
}

func TestKeysAndHeaders(t *testing.T) {
	const card = `{"card":{"number":"4111 1111 1111 1234"}}`
	for _, c := range []struct{ fields, key, header, value, want string }{
		{"card.number", "order-7", "trace", card, "order-7 trace"},
		{"card.number", "pan:4111111111111234", "ends 1234", card, "# #"},
		{"card.number", `{"card":{"number":"9"}}`, `{"cut":`, "{}", `{"card":{"number":"#"}} #`},
		{"card.number", "4111111111111234", "trace", "pan=4111111111111234", "# trace"},
		{"$key", "customer-77", "for CUSTOMER", "{}", "# #"},
		{"$header.X-Pan", "k", "v", "{}", "k #"},
		{"x-pan", "k", "v", "{}", "k #"},
	} {
		r := wire.Record{Key: []byte(c.key), Value: []byte(c.value), Headers: []wire.Header{{Key: []byte("x-pan"), Value: []byte(c.header)}}}
		masked := maskOf(t, c.fields).Record(r, new(Hidden))
		if got := fmt.Sprintf("%s %s", masked.Key, masked.Headers[0].Value); got != strings.ReplaceAll(c.want, "#", Placeholder) || Shows(&r) {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestFieldsThatWouldMatchNothingAreRefused(t *testing.T) {
	for _, text := range []string{"", "card..number", "card.", "/card/number", "card.num*", "$keys", "$header.", "$..pan", "a['b']", "card. number"} {
		if _, err := ParseField(text); err == nil {
			t.Errorf("%q was taken", text)
		}
	}
}

func TestAnyJSONStaysValidAndLosesItsSecret(t *testing.T) {
	var draw func(r *rapid.T, rest []string, depth int) string
	draw = func(r *rapid.T, rest []string, depth int) string {
		if rest != nil && len(rest) == 0 {
			return `"secret"`
		}
		space := rapid.SampledFrom([]string{"", " ", "\r\n\t"}).Draw(r, "space")
		kind := rapid.IntRange(0, 2*min(depth, 1)).Draw(r, "kind")
		if kind == 0 {
			return rapid.SampledFrom([]string{"-1e9", `"\",:{"`, "null", "true"}).Draw(r, "scalar") + space
		}
		var items []string
		for range rapid.IntRange(0, 3).Draw(r, "items") {
			switch {
			case kind == 1:
				items = append(items, draw(r, rest, depth-1))
			case rest != nil && rapid.Bool().Draw(r, "on the path"):
				items = append(items, `"`+rest[0]+`"`+space+":"+space+draw(r, rest[1:], depth-1))
			default:
				items = append(items, `"other":`+draw(r, nil, depth-1))
			}
		}
		return space + " [{"[kind:kind+1] + strings.Join(items, space+","+space) + " ]}"[kind:kind+1]
	}
	rapid.Check(t, func(r *rapid.T) {
		masked := maskOf(r, "card.number").JSON([]byte(draw(r, []string{"card", "number"}, 4)), new(Hidden))
		if !json.Valid(masked) || strings.Contains(string(masked), "secret") {
			r.Fatalf("got %s", masked)
		}
	})
}
