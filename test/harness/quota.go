package harness

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
)

// SetQuota sets one quota of an entity such as "user=ann,client-id", where a type without a name is its default.
// A value of 0 removes it.
func SetQuota(t testing.TB, in Endpoint, entity, key string, value float64) {
	t.Helper()
	entry := kadm.AlterClientQuotaEntry{Ops: []kadm.AlterClientQuotaOp{{Key: key, Value: value, Remove: value == 0}}}
	for part := range strings.SplitSeq(entity, ",") {
		entityType, name, named := strings.Cut(part, "=")
		component := kadm.ClientQuotaEntityComponent{Type: entityType}
		if named {
			component.Name = &name
		}
		entry.Entity = append(entry.Entity, component)
	}
	client := NewClient(t, in)
	defer client.Close()
	altered, err := kadm.NewClient(client).AlterClientQuotas(Context(t), []kadm.AlterClientQuotaEntry{entry})
	must(t, err)
	if altered[0].Err != nil {
		t.Fatalf("setting %s of %s: %v %s", key, entity, altered[0].Err, altered[0].ErrMessage)
	}
}
