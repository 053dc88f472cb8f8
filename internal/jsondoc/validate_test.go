package jsondoc

import (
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
