package injector

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"
)

// `make deploy-check` runs the injector against an API server.

func TestWhatFollowsFromARootNeverChanges(t *testing.T) {
	data := newRootFiles()
	data["seed"] = []byte(strings.Repeat("s", 32))
	data["store.key"] = []byte("# the first\r\n" + strings.Repeat("5a", 32) + "\r\n")
	first, second := must(parseRoot(data)), must(parseRoot(data))
	keys := first.sidecarKeys("weir", "shop")
	if !reflect.DeepEqual(keys, second.sidecarKeys("weir", "shop")) || !reflect.DeepEqual(first.chartSecrets("weir"), second.chartSecrets("weir")) {
		t.Error("two replicas would write different Secrets")
	}
	// From openssl's HMAC. Stored records need this very key.
	if got := string(keys["store.key"]); got != "d19fc0d89972d3d4f7d34fb9e55910fbc6ef129f1f23be63437ab8d52a776f54\n" {
		t.Errorf("the namespace's key is %s", got)
	}

	data["store.key"] = append(randomLine(), data["store.key"]...)
	rotated := must(parseRoot(data)).storeKeyFile("shop")
	if len(keyLines(rotated)) != 2 || !sharesKey(rotated, keys["store.key"]) || sharesKey(rotated, first.storeKeyFile("books")) {
		t.Errorf("after a rotation the namespace has\n%s", rotated)
	}
}

func TestADamagedRootIsRefused(t *testing.T) {
	for name := range newRootFiles() {
		data := newRootFiles()
		data[name] = data[name][:20]
		if _, err := parseRoot(data); err == nil || !strings.Contains(err.Error(), name) {
			t.Errorf("half of %s: %v", name, err)
		}
	}
}

func TestSidecarsAreListedInSlicesThatTheAPIServerTakes(t *testing.T) {
	var pods []pod
	add := func(ip, config string) {
		var p pod
		text := fmt.Sprintf(`{"metadata": {}, "spec": {"volumes": [{"configMap": {"name": %q}}]}, "status": {"podIP": %q}}`, config, ip)
		if err := json.Unmarshal([]byte(text), &p); err != nil {
			t.Fatal(err)
		}
		pods = append(pods, p)
	}
	for i := range 1001 {
		add(fmt.Sprintf("10.0.%d.%d", i/256, i%256), "weir-sidecar-config")
	}
	add("fd00::1", "weir-sidecar-config")
	add("", "weir-sidecar-config")
	add("10.9.9.9", "its-own")
	got := map[string]int{}
	for name, slice := range sidecarSlices(pods) {
		got[name] = len(slice.Endpoints)
	}
	if want := map[string]int{"weir-sidecars-ipv4-0": 1000, "weir-sidecars-ipv4-1": 1, "weir-sidecars-ipv6-0": 1}; !reflect.DeepEqual(got, want) {
		t.Errorf("got %v", got)
	}
}

func TestFilesAreCheckedAsASidecarWouldLoadThem(t *testing.T) {
	t.Setenv("TMPDIR", t.TempDir())
	overlapping := map[string]string{"a.yaml": "team: a\nrules: [{topics: x}]", "b.yaml": "team: b\nrules: [{topics: x}]"}
	for _, c := range []struct {
		config   string
		policies map[string]string
		loads    bool
	}{
		{"", nil, true},
		{"stor: {}", nil, false},
		{"store: {key_file: /etc/weir-keys/store.key}", nil, true},
		{"store: {key_file: /etc/weir-keys/stor.key}", nil, false},
		{"", overlapping, false},
		{"team: example\npolicies: /etc/weir-policies", overlapping, true},
		{"", map[string]string{"a.yaml": "team: a\nrules: [{topics: x, records: {schema: registry}}]"}, false},
	} {
		s := sources{Config: configMap{Data: map[string]string{"proxy.yaml": "upstream: {brokers: 'a:1'}\n" + c.config}}, Policies: configMap{Data: c.policies}}
		if err := s.check(files{"store.key": {1}}); (err == nil) != c.loads {
			t.Errorf("%+v: %v", c, err)
		}
	}
}

func TestASharedAuthorityJoinsWeirsOwn(t *testing.T) {
	own := files{"ca.crt": []byte("weir"), "store.key": []byte("own")}
	s := sources{Shared: files{"ca.crt": []byte("company"), "password": []byte("secret")}}
	if got := fmt.Sprintf("%q", must(s.withShared(own))); got != `map["ca.crt":"weir\ncompany" "password":"secret" "store.key":"own"]` {
		t.Errorf("got %s", got)
	}
	s.Shared["store.key"] = []byte("other")
	if _, err := s.withShared(own); err == nil {
		t.Error("a shared file took the place of a namespace's key")
	}
}

func TestPodsThatTheWebhookNeverSawAreNamed(t *testing.T) {
	const sidecar = `"initContainers": [{"name": "weir"}], "volumes": [{"configMap": {"name": "weir-sidecar-config"}}]`
	cfg := Config{Namespaces: []string{"shop"}}
	for _, c := range []struct{ namespace, spec, want string }{
		{"shop", sidecar, "<nil>"},
		{"shop", "", "shop/a has the label weir-inject and no sidecar"},
		{"books", sidecar, "books/a gets no files"},
		{"books", `"initContainers": [{"name": "weir"}]`, "<nil>"},
	} {
		var p pod
		if err := json.Unmarshal(fmt.Appendf(nil, `{"metadata": {"name": "a", "namespace": %q}, "spec": {%s}}`, c.namespace, c.spec), &p); err != nil {
			t.Fatal(err)
		}
		if got := fmt.Sprint(cfg.checkPods([]pod{p})); !strings.Contains(got, c.want) {
			t.Errorf("%+v: %s", c, got)
		}
	}
}
