package inject

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v4"
)

func injected(t *testing.T, manifest string) string {
	t.Helper()
	out, err := Manifest(strings.NewReader(manifest), DefaultOptions())
	if err != nil {
		t.Fatal(err)
	}
	if again, err := Manifest(strings.NewReader(out), DefaultOptions()); err != nil || again != out {
		t.Fatalf("a second run (%v) changed\n%s\ninto\n%s", err, out, again)
	}
	return out
}

func podAt(t *testing.T, document string, path ...string) (pod Pod) {
	t.Helper()
	doc, err := parse(document)
	if err == nil {
		err = find(doc.root(), path...).Decode(&pod)
	}
	if err != nil {
		t.Fatalf("%v in\n%s", err, document)
	}
	return pod
}

func TestEveryKindOfWorkload(t *testing.T) {
	for kind, path := range podPaths {
		body := `"spec": {"containers": [{"name": "app"}]}`
		for _, key := range slices.Backward(path) {
			body = fmt.Sprintf("%q: {%s}", key, body)
		}
		object := fmt.Sprintf(`{"kind": %q, %s}`, kind, body)
		out := injected(t, object)
		if pod := podAt(t, out, path...); !json.Valid([]byte(out)) || !pod.HasSidecar() || pod.label(Label) != "true" || !pod.Mounts(KeysName) {
			t.Errorf("%s became\n%s", kind, out)
		}
		if out := injected(t, "kind: List\nitems:\n- {kind: Service}\n- "+object+"\n- "+object); strings.Count(out, "restartPolicy: Always") != 2 {
			t.Errorf("a list of %s became\n%s", kind, out)
		}
	}
}

func TestEveryLineIsKept(t *testing.T) {
	const manifest = `# The shop.
---
kind:    Service   # odd spacing
spec: {ports: [ {port: 80} ]}
--- # the workload
# Owned by payments.
kind: Deployment
metadata:
  name: checkout # do not rename

spec:
  template:
    metadata:
      labels:
        app: "checkout"

    spec:
      # Two of them.
      containers:
      - name: app
        command:
        - |
          echo one

          echo --- two
        env:
        - {name: MODE, value: 'no'}

      # The second.
      - name: logs
        tty: yes
      volumes:
      - name: certs
        secret: {defaultMode: 0440}
# The end.
...
`
	out := injected(t, manifest)
	rest := strings.Split(out, "\n")
	for _, line := range strings.Split(manifest, "\n") {
		at := slices.Index(rest, line)
		if at < 0 {
			t.Fatalf("%q is lost, or out of order, in\n%s", line, out)
		}
		rest = rest[at+1:]
	}
	windows := "\ufeff" + strings.ReplaceAll(manifest, "\n", "\r\n")
	if got := injected(t, windows); got != out {
		t.Errorf("as Windows saves it, it becomes\n%s", got)
	}
}

func TestWhatIsSharedThroughAnAnchorDoesNotChange(t *testing.T) {
	for _, manifest := range []string{
		"selector: &l {app: a}\nmetadata: {labels: *l}\nspec: {containers: [{name: a}]}",
		"metadata: {labels: &l {app: a}}\nselector: *l\nspec: {containers: [{name: a}]}",
		"x: &m {labels: &l {app: a}}\ny: *m\nselector: *l\nmetadata: *m\nspec: {containers: [{name: a}]}",
		"metadata: &m {labels: &l {app: a}}\ny: *m\nselector: *l\nspec: {containers: [{name: a}]}",
		"x: &m {labels: &l {app: a}}\nselector: *l\nmetadata: {<<: *m}\nspec: {containers: [{name: a}]}",
	} {
		out := injected(t, "kind: Pod\n"+manifest)
		var got struct{ Selector map[string]string }
		if pod := podAt(t, out); yaml.Unmarshal([]byte(out), &got) != nil || len(got.Selector) != 1 || pod.label("app") != "a" || pod.label(Label) != "true" {
			t.Errorf("%s\nbecame\n%s", manifest, out)
		}
	}
}

func TestThePodsOwnSettingsAreBuiltOn(t *testing.T) {
	out := injected(t, `kind: Pod
metadata:
  labels: {weir-inject: redirect}
  annotations: {weir-store: ledger, prometheus.io/port: '8080', traffic.sidecar.istio.io/excludeInboundPorts: '81'}
spec:
  terminationGracePeriodSeconds: 100
  initContainers: [{name: istio-init}, {name: istio-proxy}, {name: migrate}]
  containers: [{name: app}]
  volumes:
`)
	pod := podAt(t, out)
	var order []string
	for _, c := range pod.Spec.InitContainers {
		order = append(order, c.Name)
	}
	if want := []string{"istio-init", "istio-proxy", "weir-redirect", "weir", "migrate"}; !slices.Equal(order, want) {
		t.Errorf("the init containers are %v, want %v", order, want)
	}
	if *pod.Spec.TerminationGracePeriodSeconds != 130 || pod.annotation("prometheus.io/port") != "8080" ||
		pod.annotation("traffic.sidecar.istio.io/excludeInboundPorts") != "81,9644" || !strings.Contains(out, "$(WEIR_NAMESPACE).ledger") {
		t.Errorf("got\n%s", out)
	}
	if strings.Contains(out, "httpGet") {
		t.Error("Istio would send an HTTP probe through a proxy that may start after the sidecar")
	}
}

func TestJSONEscapes(t *testing.T) {
	out := injected(t, `{"kind": "Pod", "metadata": {"annotations": {"a": "\ud83d\ude00 \/ \"x\""}}, "spec": {"containers": [{"name": "a"}]}}`)
	if pod := podAt(t, out); pod.annotation("a") != "\U0001F600 / \"x\"" {
		t.Errorf("got\n%s", out)
	}
}

func TestAPodCanDecline(t *testing.T) {
	const manifest = "kind: Pod\nmetadata: {labels:   {weir-inject: 'false'}}\nspec: {hostNetwork: true}\n"
	if out := injected(t, manifest); out != manifest {
		t.Errorf("got\n%s", out)
	}
}

func TestRefusals(t *testing.T) {
	for manifest, want := range map[string]string{
		"":                                 "holds no Pod",
		"kind: Service":                    "holds no Pod",
		"a: b\n---\nkind: [Pod":            "begins on line 3",
		"kind: Pod\nkind: Pod":             "already defined",
		"kind: Pod\nspec: &s {a: *s}":      "contains itself",
		"kind: Pod\nspec: {}":              "no containers",
		"kind: Pod\nspec: {containers: 3}": "line 2",
		"kind: Pod\n--- {kind: Pod}":       "second object",
		"kind: Pod\nspec: {hostNetwork: true, containers: [{name: a}]}":              "hostNetwork",
		"kind: Pod\nspec: {containers: [{name: a, ports: [{containerPort: 9092}]}]}": "port 9092",
		"kind: Pod\nmetadata: {annotations: {weir-store: 'a}b'}}":                    "weir-store",
	} {
		if _, err := Manifest(strings.NewReader(manifest), DefaultOptions()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", manifest, err, want)
		}
	}
}

func TestHugeDocumentsAreRefusedCheaply(t *testing.T) {
	for manifest, want := range map[string]string{
		"kind: Pod\nspec: [" + strings.Repeat("1,", maxDocumentBytes/2) + "]": "limit of 3 MiB",
		"kind: Pod\n" + strings.Repeat("a: 1\n", 1000):                        "already defined at line 2",
	} {
		var err error
		allocations := testing.AllocsPerRun(1, func() { _, err = Manifest(strings.NewReader(manifest), DefaultOptions()) })
		if err == nil || !strings.Contains(err.Error(), want) || allocations > 50_000 {
			t.Errorf("%v allocations, and %.200v; want %q", allocations, err, want)
		}
	}
}
