package inject

import (
	"encoding/json"
	"strings"
	"testing"
)

const fuzzedPod = `{"kind": "Pod", "metadata": {"labels": {"weir-inject": "redirect"}}, "spec": {"terminationGracePeriodSeconds": 5,
"initContainers": [{"name": "istio-init"}], "containers": [{"name": "app", "ports": [{"containerPort": 80}]}], "volumes": []}}`

// FuzzManifest checks that what is written can be read, and that a second run changes nothing.
func FuzzManifest(f *testing.F) {
	f.Add(fuzzedPod)
	f.Add("kind: Deployment # ours\nspec:\n  template:\n    spec:\n      containers:\n      - name: app\n---\nkind: Service\n")
	f.Fuzz(func(t *testing.T, manifest string) {
		out, err := Manifest(strings.NewReader(manifest), DefaultOptions())
		if err != nil {
			return
		}
		if again, err := Manifest(strings.NewReader(out), DefaultOptions()); err != nil || again != out {
			t.Errorf("a second run (%v) changed\n%s\ninto\n%s", err, out, again)
		}
	})
}

// FuzzPatch checks that the webhook either refuses a pod or has a well-formed patch for it.
func FuzzPatch(f *testing.F) {
	f.Add([]byte(fuzzedPod))
	f.Fuzz(func(t *testing.T, object []byte) {
		var pod Pod
		if json.Unmarshal(object, &pod) != nil {
			return
		}
		edits, err := plan(&pod, DefaultOptions())
		for _, e := range edits {
			if err != nil || len(e.path) == 0 || !json.Valid(e.value) {
				t.Errorf("%q is set to %s: %v", e.path, e.value, err)
			}
		}
	})
}
