package standby

import (
	"encoding/json"
	"testing"
)

// FuzzDecision checks that a decision which counts names a known cluster, and is as good once a sidecar has copied it.
func FuzzDecision(f *testing.F) {
	ids := [2]string{"a", "b"}
	seed, _ := json.Marshal(entry{Decision: &Decision{Number: 1, ClusterID: "b", Ends: map[string][]int64{"t": {7, -1}}}})
	f.Add(seed)
	f.Fuzz(func(t *testing.T, value []byte) {
		var read, again entry
		if json.Unmarshal(value, &read) != nil || read.Decision == nil || !read.Decision.concerns(ids) {
			return
		}
		d := read.Decision
		if d.ClusterID != ids[d.Active()] || int32(d.Number<<epochBits) <= 0 {
			t.Errorf("%+v counts", d)
		}
		copied, _ := json.Marshal(entry{Decision: d}) // an error leaves nothing to read
		if err := json.Unmarshal(copied, &again); err != nil || again.Decision.beats(d) || d.beats(again.Decision) {
			t.Errorf("%s became %s: %v", value, copied, err)
		}
	})
}
