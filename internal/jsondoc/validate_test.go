package jsondoc

import (
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

func compile(t *testing.T, text string) *jsonschema.Schema {
	doc, err := Parse([]byte(text))
	compiler := jsonschema.NewCompiler()
	if err != nil || compiler.AddResource("test:///schema", doc) != nil {
		t.Fatalf("%s: %v", text, err)
	}
	return compiler.MustCompile("test:///schema")
}

func nested(levels int, inside string) string {
	return strings.Repeat("[", levels) + inside + strings.Repeat("]", levels)
}

func TestManyWrongValuesTakeLittleMemory(t *testing.T) {
	schema, text := compile(t, `{"type":"array","items":{"$ref":"#"}}`), []byte(nested(600, strings.Repeat("1,", 10_000)+"1"))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	err := Validate(text, schema, "it")
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; err == nil || allocated > 32<<20 {
		t.Errorf("%d bytes took %d MiB: %v", len(text), allocated>>20, err)
	}
}

func TestAVerdictDoesNotDependOnItsExplanation(t *testing.T) {
	const draft2019 = `"$schema":"https://json-schema.org/draft/2019-09/schema",`
	costly := strings.Repeat("1e9999,", 16_000)
	for _, keywords := range []string{
		`"items":{"$ref":"#"}`,
		`"$dynamicAnchor":"a","unevaluatedItems":{"$dynamicRef":"#a"}`,
		draft2019 + `"$recursiveAnchor":true,"items":{"$recursiveRef":"#"}`,
	} {
		schema := compile(t, `{`+keywords+`,"type":["array","null","number"]}`)
		for text, want := range map[string]string{
			`[[null]]`:               "<nil>",
			`[[true]]`:               `does not satisfy it: "/0/0" is of type boolean, not null or number or array`,
			nested(2, costly+"null"): "<nil>",
			nested(2, costly+"true"): "does not satisfy it, and has too many values to say where",
		} {
			if got := fmt.Sprint(Validate([]byte(text), schema, "it")); got != want {
				t.Errorf("%s, %.20s: got %s, want %s", keywords, text, got, want)
			}
		}
	}
}

func TestTooManyValuesAreRefusedUnread(t *testing.T) {
	for text, want := range map[string][2]int64{`1`: {1, 0}, `[ ]`: {1, 0}, `{"a,{":[1,{ }],"\"[":"\\"}`: {5, 2}} {
		if values, objects := count([]byte(text)); [2]int64{values, objects} != want {
			t.Errorf("%s has %d values and %d objects, want %v", text, values, objects, want)
		}
	}
	schema := compile(t, `{}`)
	for _, inside := range []string{strings.Repeat("1,", maxValues-1) + "1", strings.Repeat("{},", maxObjects) + "{}"} {
		var err error
		text := []byte(nested(1, inside))
		if allocations := testing.AllocsPerRun(1, func() { err = Validate(text, schema, "it") }); allocations > 100 || !strings.Contains(fmt.Sprint(err), "too large") {
			t.Errorf("%.10s took %v allocations: %v", text, allocations, err)
		}
	}
}

func countErrors(v *jsonschema.ValidationError) int {
	n := 1
	for _, cause := range v.Causes {
		n += countErrors(cause)
	}
	return n
}

func TestWideAlternativesKeepFewErrors(t *testing.T) {
	const values = 50
	text := []byte(nested(1, strings.Repeat("[1,1],", values-1)+"[1,1]"))
	doc, _ := Parse(text)
	for _, keyword := range []string{"anyOf", "oneOf"} {
		schema := compile(t, `{"items":{"`+keyword+`":[`+strings.Repeat(`{"items":{"type":"null"}},`, 100)+`false]}}`)
		BoundAlternatives(schema)
		v, _ := errors.AsType[*jsonschema.ValidationError](schema.Validate(doc))
		if v == nil || countErrors(v) > 3*values {
			t.Fatalf("%s: %.300v", keyword, v)
		}
		if got, want := DescribeViolation(v), `"/0" fails "`+keyword+`"`; got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestBoundAlternativesChangeNoVerdict(t *testing.T) {
	const alternatives = `[{"properties":{"a":{"$ref":"#"}},"required":["a"]},{"properties":{"b":true},"required":["b"]},{"type":"array","items":{"$dynamicRef":"#n"}},{"type":"null"}]`
	for _, keywords := range []string{
		`"anyOf":%s`, `"oneOf":%s`, `"not":{"oneOf":%s}`, `"anyOf":%[1]s,"oneOf":%[1]s,"allOf":[{"maxItems":1}]`,
		`"anyOf":%s,"unevaluatedProperties":false`, `"oneOf":%s,"unevaluatedProperties":false,"unevaluatedItems":false`,
	} {
		text := `{"$dynamicAnchor":"n",` + fmt.Sprintf(keywords, alternatives) + `}`
		plain, bounded := compile(t, text), compile(t, text)
		BoundAlternatives(bounded)
		for _, doc := range []string{`null`, `1`, `{}`, `{"a":null}`, `{"a":1}`, `{"a":null,"b":1}`, `{"a":1,"b":1}`, `{"b":1,"c":1}`, `[[null]]`, `[[1]]`, `[null,null]`} {
			if got, want := Validate([]byte(doc), bounded, "it"), Validate([]byte(doc), plain, "it"); (got == nil) != (want == nil) {
				t.Errorf("%s, %s: got %v, want %v", keywords, doc, got, want)
			}
		}
	}
}
