package schema_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/weirmq/weir/internal/schema"
	"github.com/weirmq/weir/internal/schema/schematest"
)

// Each of these records meets its schema 4,096 times, which is few steps for a small value.
func TestAStepCostsByTheSizeOfItsValue(t *testing.T) {
	t.Parallel()
	fake := schematest.Start(t)
	id := fake.Add("t-value", sr.Schema{Type: sr.TypeJSON, Schema: `{"allOf":[{"properties":{"a":{"$ref":"#"}}},{"properties":{"a":{"$ref":"#"}}}]}`})
	s := session(t, open(t, fake.URL, ""))
	check := func(value string) error {
		return s.Check(framed(id, strings.Repeat(`{"a":`, 12)+value+strings.Repeat("}", 12)), schema.Value, "t", schema.TopicName)
	}
	if err := check("1" + strings.Repeat(" ", 10_000)); err != nil {
		t.Errorf("a small value: %v", err)
	}
	members := make([]string, 2000)
	for i := range members {
		members[i] = fmt.Sprintf(`"%d":1`, i)
	}
	for _, value := range []string{`"` + strings.Repeat("x", 20_000) + `"`, "[" + strings.Repeat("1,", 2000) + "1]", "{" + strings.Join(members, ",") + "}"} {
		wantVerdict(t, check(value), "too many steps")
	}
}

func TestTheSubschemasOfReferencesCount(t *testing.T) {
	t.Parallel()
	fake, parts := schematest.Start(t), `{"allOf":[`+strings.Repeat("{},true,", 8000)+"{}]}"
	fake.Add("part", sr.Schema{Type: sr.TypeJSON, Schema: parts})
	id := fake.Add("t-value", sr.Schema{Type: sr.TypeJSON, Schema: parts, References: []sr.SchemaReference{{Name: "a", Subject: "part", Version: 1}}})
	wantVerdict(t, session(t, open(t, fake.URL, "")).Check(framed(id, "{}"), schema.Value, "t", schema.TopicName), "more than 30000 objects")
}
