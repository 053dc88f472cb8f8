package schema_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/weirmq/weir/internal/schema"
	"github.com/weirmq/weir/internal/schema/schematest"
)

func TestPatternsThatLookAheadAreChecked(t *testing.T) {
	t.Parallel()
	fake := schematest.Start(t)
	registry := open(t, fake.URL, "")
	for i, c := range []struct{ schema, value, verdict string }{
		{`{"pattern":"^(?!test-)"}`, `"live-1"`, ""},
		{`{"pattern":"^(?!test-)"}`, `"test-1"`, "does not satisfy"},
		{`{"not":{"pattern":"^(?=test-)"}}`, `"live-1"`, ""},
		{`{"oneOf":[{"pattern":"^(?=4)"},{"pattern":"^(?!4)"}]}`, `"4111"`, ""},
		{`{"patternProperties":{"^(?!x-)":{"type":"string"}}}`, `{"id":"p","x-tries":1}`, ""},
		{`{"pattern":"(unread"}`, `"any"`, ""},
		{`{"pattern":"^(?=(a+)+$)"}`, `"` + strings.Repeat("a", 60) + `b"`, "too many steps"},
	} {
		topic := fmt.Sprint("t", i)
		id := fake.Add(topic+"-value", sr.Schema{Type: sr.TypeJSON, Schema: c.schema})
		err := session(t, registry).Check(framed(id, c.value), schema.Value, topic, schema.TopicName)
		if c.verdict != "" {
			wantVerdict(t, err, c.verdict)
		} else if err != nil {
			t.Errorf("%s by %s: %v", c.value, c.schema, err)
		}
	}
}
