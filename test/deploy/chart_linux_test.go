//go:build deploy

package deploy

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weirmq/weir/internal/kafka/auth"
	"github.com/weirmq/weir/test/harness"
)

const home = "platform" // the chart's namespace

var (
	brokerPods = []string{"weir-1", "weir-2", "weir-3"}
	asAdmin    = []string{"--ca-file=/etc/weir-keys/ca.crt", "--user=admin", "--password-file=/etc/weir-keys/admin.password"}
)

// release is the chart, installed and running.
type release struct {
	*cluster
	injector, redis *pod
	brokers         []*pod
	checkout        *pod // in the namespace shop
	ledger          *pod // in books, and redirected
}

// The steps build on each other, so the first failure ends the test.
func TestChart(t *testing.T) {
	if os.Getenv("WEIR_TEST_OUTER_NETNS") == "" {
		t.Parallel() // the run in the namespace sets variables
	}
	if inside, output := harness.InNetns(t); !inside {
		t.Log(output)
		return
	}
	r := &release{cluster: startCluster(t)}
	for i, step := range []func(){
		r.install, r.injectPods, r.checkAccess, r.checkConsole, r.losePodInOutage, r.upgrade, r.checkFolders,
		r.useOwnServers, r.breakPolicy, r.loseRoot, r.stopWebhook,
	} {
		began := time.Now()
		step()
		t.Logf("step %d took %v", i+1, time.Since(began))
		if t.Failed() {
			return
		}
	}
}

func (r *release) helm(verb string, args ...string) {
	tool(r.t, "helm", slices.Concat([]string{verb, "weir", "deploy/helm/weir", "--namespace", home}, args)...)
}

func (r *release) admin(stdin string, args ...string) string {
	r.t.Helper()
	return r.brokers[0].waitWeir(stdin, slices.Concat(args, asAdmin)...)
}

func (r *release) install() {
	r.makeNamespace(home, "restricted")
	r.helm("install", "--set-file", `sidecar.policies.payments\.yaml=deploy/kubernetes/sidecar/payments.yaml`,
		"--set", "injection.namespaces={shop,book*},sidecar.config.store.redis.lease=2s")
	r.injector = r.run(r.findPod(home, "weir-injector")).waitReady()
	r.redis = r.run(r.findPod(home, "weir-redis"))
	for _, name := range brokerPods {
		r.brokers = append(r.brokers, r.run(get[podObject](r.cluster, in(home, "pods/"+name))))
	}
	for _, broker := range r.brokers {
		broker.waitReady()
	}
}

// servicePod meets the restricted Pod Security level, and has no fsGroup.
func servicePod(name, label string) string {
	if label != "" {
		label = fmt.Sprintf(`, "weir-inject": %q`, label)
	}
	return fmt.Sprintf(`{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": %q, "labels": {"app": %q%s}}, "spec": {
		"automountServiceAccountToken": false,
		"containers": [{"name": "service", "image": "checkout", "securityContext": {"runAsNonRoot": true,
			"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"}}}]}}`,
		name, strings.Split(name, "-")[0], label)
}

func (r *release) create(namespace, pod string) podObject {
	return await[podObject](r.cluster, http.MethodPost, in(namespace, "pods"), pod)
}

func (r *release) checkRefused(namespace, pod, want string) {
	r.t.Helper()
	if _, err := r.call(http.MethodPost, in(namespace, "pods"), pod); err == nil || !strings.Contains(err.Error(), want) {
		r.t.Errorf("got %v, want a refusal with %q", err, want)
	}
}

func (r *release) injected(pod string) string {
	return harness.MustRun(r.t, harness.Command{Path: r.binary(), Args: []string{"inject", "-"}, Stdin: pod}).Stdout
}

func (r *release) injectPods() {
	r.makeNamespace("shop", "restricted")
	r.makeNamespace("books", "privileged")
	checkout, ledger := r.create("shop", servicePod("checkout-1", "true")), r.create("books", servicePod("ledger-1", "redirect"))
	r.checkout, r.ledger = r.run(checkout).waitReady(), r.run(ledger).waitReady()
	r.admin("", "topic", "create", "payments.cards", "--partitions=1")
	r.allow("namespace-shop")
	r.allow("namespace-books")
	r.checkout.produce("a\n")
	// It names a real broker, in plaintext and with no password, so only its sidecar can have served it.
	r.ledger.produce("b\n", "--bootstrap=weir-1.weir:9092")
	r.checkTopic("a", "b")

	spec := func(pod string) json.RawMessage {
		return await[struct{ Spec json.RawMessage }](r.cluster, http.MethodPost, in("books", "pods?dryRun=All"), pod).Spec
	}
	for _, label := range []string{"true", "redirect"} {
		pod := servicePod("same", label)
		if byWebhook, byCommand := spec(pod), spec(r.injected(pod)); string(byWebhook) != string(byCommand) {
			r.t.Errorf("the webhook makes\n%s\nand weir inject\n%s", byWebhook, byCommand)
		}
	}
	r.checkRefused("shop", servicePod("typo", "yes"), "use 'true', 'redirect' or 'false'")
	longStore := strings.Replace(servicePod("long", "true"), `"labels"`, `"annotations": {"weir-store": "`+strings.Repeat("s", 59)+`"}, "labels"`, 1)
	r.checkRefused("shop", longStore, "more than 63 characters")
	r.checkRefused("default", servicePod("elsewhere", "true"), "injection.namespaces")
}

func (r *release) allow(user string) {
	r.admin("", "cluster", "acl", "add", user, "--operation=all", "--topic=payments.", "--prefixed")
}

func (p *pod) produce(lines string, flags ...string) {
	p.c.t.Helper()
	if result := p.weir(lines, append([]string{"produce", "payments.cards"}, flags...)...); result.Code != 0 {
		p.c.t.Fatalf("%s: %+v", p.Metadata.Name, result)
	}
}

func (r *release) checkTopic(want ...string) {
	r.t.Helper()
	if got := r.admin("", "consume", "payments.cards", fmt.Sprint("--max=", len(want))); !slices.Equal(strings.Fields(got), want) {
		r.t.Errorf("the topic holds %q, want %q", got, want)
	}
}

func (r *release) checkAccess() {
	refused := func(what string, result harness.Result) {
		if result.Code != 1 {
			r.t.Errorf("%s: %+v", what, result)
		}
	}
	refused("no TLS", r.brokers[0].weir("", "topic", "list", "--timeout=1s"))
	refused("no password", r.brokers[0].weir("", "topic", "list", "--timeout=1s", asAdmin[0]))
	refused("a namespace's user grants itself the cluster", r.checkout.weir("", "cluster", "acl", "add", "namespace-shop", "--operation=all", "--cluster"))

	r.admin("", "topic", "create", "bulk", "--partitions=1")
	refused("a namespace deletes a topic that no ACL names", r.checkout.weir("", "topic", "delete", "bulk"))

	r.checkout.waitWeir("", "dlq", "stats")
	if keys := r.checkout.waitWeir("", "store", "keys"); !strings.Contains(keys, "encrypts") {
		r.t.Errorf("the store's keys: %s", keys)
	}
	shop, books := r.secret("shop", "weir-sidecar-keys"), r.secret("books", "weir-sidecar-keys")
	for name := range shop {
		if name != "ca.crt" && string(shop[name]) == string(books[name]) {
			r.t.Errorf("two namespaces have the same %s", name)
		}
	}
	// Each namespace can read the console's token, which is of no use without the console's certificate.
	r.checkout.write("/tmp", map[string][]byte{"token": r.secret(home, "weir-console")["sidecars.token"]})
	r.checkout.write("/etc", map[string][]byte{"hosts": []byte(r.ledger.ip + " weir-sidecars." + home + ".svc\n" + r.hosts())})
	result := r.checkout.weir("", "store", "format", "--admin=https://weir-sidecars."+home+".svc:9644", "--token-file=/tmp/token")
	if result.Code != 1 || !strings.Contains(result.Stderr, "certificate") {
		r.t.Errorf("one namespace calls another's sidecar: %+v", result)
	}

	redis := func(key string) string {
		return harness.Run(r.t, harness.Command{Path: harness.Need(r.t, "redis-cli"), Args: []string{
			"-h", r.redis.ip, "--tls", "--insecure", "--user", "namespace-shop", "--pass", string(shop["redis.password"]), "hlen", key,
		}}).Stdout
	}
	if own, other := redis("weir:{shop.checkout}:x"), redis("weir:{shopping}:x"); own != "0\n" || !strings.Contains(other, "NOPERM") {
		r.t.Errorf("Redis says %q of a namespace's own store, and %q of another's", own, other)
	}
}

func (r *release) checkConsole() {
	harness.Eventually(r.t, "both sidecars have DNS records", func() bool {
		return slices.Equal(r.sidecarAddresses(), []string{r.checkout.ip, r.ledger.ip})
	})
	console, tokens := r.run(r.findPod(home, "weir-console")).waitReady(), r.secret(home, "weir-console")
	defer console.Kill()
	secure, err := auth.NewClientTLS(auth.TLSFiles{CAFile: console.root + "/etc/weir-keys/ca.crt"}, "", nil)
	must(r.t, err)
	client := http.Client{Timeout: harness.Patience, Transport: &http.Transport{TLSClientConfig: secure.Config("localhost")}}
	type overview struct {
		Sidecars []struct{ Service, Error string }
	}
	ask := func(token []byte) (status int, fleet overview) {
		request, err := http.NewRequest(http.MethodGet, "https://"+console.ip+":9646/api/v1/fleet", nil)
		must(r.t, err)
		request.Header.Set("Authorization", "Bearer "+string(token))
		response, err := client.Do(request)
		must(r.t, err)
		defer response.Body.Close()
		must(r.t, json.NewDecoder(response.Body).Decode(&fleet))
		return response.StatusCode, fleet
	}
	harness.Retry(r.t, "the console shows both namespaces' services", func() error {
		if _, fleet := ask(tokens["operator.token"]); fmt.Sprint(fleet.Sidecars) != "[{books.ledger } {shop.checkout }]" {
			return fmt.Errorf("it shows %v", fleet.Sidecars)
		}
		return nil
	})
	if status, _ := ask(tokens["sidecars.token"]); status != http.StatusUnauthorized {
		r.t.Errorf("the token that every namespace has gets %d from the console", status)
	}
}

// losePodInOutage has records acknowledged while every broker is dead, and then kills their pod and Redis too.
func (r *release) losePodInOutage() {
	for _, broker := range r.brokers {
		broker.Kill()
	}
	r.checkout.produce("card-4111\nd\n")
	r.checkout.Kill()
	await[struct{}](r.cluster, http.MethodDelete, in("shop", "pods/checkout-1"), "")
	r.injector.WaitLog("has no sidecar", `"store":"shop"`, `"records":2`)
	if got := r.unattended(); got != "shop 2" {
		r.t.Errorf("the records without a sidecar: %q", got)
	}
	r.injector.Pause() // Redis must have kept its users by itself
	defer r.injector.Resume()
	r.redis.Kill()
	if found := harness.Run(r.t, harness.Command{Path: "grep", Args: []string{"-rl", "card-4111", r.redis.root}}); found.Code != 1 {
		r.t.Errorf("Redis has the record in the clear: %+v", found)
	}
	r.redis.Launch()
	r.checkout = r.run(r.create("shop", r.injected(servicePod("renamed-2", "true"))))
	for _, broker := range r.brokers {
		broker.Launch()
	}
	for _, broker := range r.brokers {
		broker.waitReady()
	}
	r.checkTopic("a", "b", "card-4111", "d")
}

// unattended lists the injector's series of records that have no sidecar.
func (r *release) unattended() (series string) {
	for _, metric := range harness.Scrape(r.t, r.injector.ip+":9645")["weir_injector_unattended_records"].GetMetric() {
		series += fmt.Sprint(metric.GetLabel()[0].GetValue(), " ", metric.GetGauge().GetValue())
	}
	return series
}

// upgrade has Kubernetes's own controller roll the brokers, while a throttle keeps the first of them from catching up.
func (r *release) upgrade() {
	const webhook = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/inject-weir"
	type trust struct {
		Webhooks []struct{ ClientConfig struct{ CABundle string } }
	}
	root, trusted := r.secret(home, "weir-root"), get[trust](r.cluster, webhook)
	r.admin("", "topic", "config", "bulk", "follower.replication.throttled.replicas=*")
	await[struct{}](r.cluster, http.MethodDelete, in("books", "pods/ledger-1"), "")
	r.injector.Pause() // so that it cannot mend what the upgrade breaks
	r.helm("upgrade", "--reuse-values", "--set", `brokers.settings.follower\.replication\.throttled\.rate=1`,
		"--set-file", `sidecar.policies.clicks\.yaml=deploy/policies/clickstream.yaml`)
	if !reflect.DeepEqual(r.secret(home, "weir-root"), root) || !reflect.DeepEqual(get[trust](r.cluster, webhook), trusted) {
		r.t.Error("the upgrade changed the keys, or the webhook's authority")
	}
	r.injector.Resume()

	current := func(broker *pod) podObject { return get[podObject](r.cluster, in(home, "pods/"+broker.Metadata.Name)) }
	for i, broker := range slices.Backward(r.brokers) {
		harness.Eventually(r.t, broker.Metadata.Name+" is replaced", func() bool { return current(broker).Metadata.UID != broker.Metadata.UID })
		broker.waitProbe(&broker.container.Lifecycle.PreStop)
		broker.Terminate()
		if i == 2 {
			r.admin(bulk(), "produce", "bulk")
		}
		broker.restartAs(current(broker))
		if i == 2 {
			broker.WaitLog("broker is ready")
			for _, namespace := range []string{"shop", "books"} { // the second has no pod
				harness.Eventually(r.t, "the new policy reaches "+namespace, func() bool { return r.configMap(namespace, "weir-sidecar-policies")["clicks.yaml"] != "" })
			}
			hook := append(r.brokers[1].container.Lifecycle.PreStop.Exec.Command[1:], "--wait=0s")
			if result := r.brokers[1].weir("", hook...); result.Code != 1 || !strings.Contains(result.Stderr, "need this broker") {
				r.t.Errorf("a broker would stop while another is behind: %+v", result)
			}
			if broker.probe(broker.container.ReadinessProbe) == nil || current(r.brokers[1]).Metadata.UID != r.brokers[1].Metadata.UID {
				r.t.Error("the update goes on while a broker is behind")
			}
			r.admin("", "topic", "config", "bulk", "follower.replication.throttled.replicas=")
		}
		broker.waitReady()
	}
	harness.Eventually(r.t, "no records are without a sidecar", func() bool { return r.unattended() == "" })
}

// bulk is more than a follower gets in the fetch before its throttle holds.
func bulk() string {
	var lines strings.Builder
	for range 200 {
		for range 1000 {
			lines.WriteString(rand.Text())
		}
		lines.WriteByte('\n')
	}
	return lines.String()
}

func (r *release) breakPolicy() {
	good := r.configMap("shop", "weir-sidecar-policies")
	await[struct{}](r.cluster, http.MethodPatch, in(home, "configmaps/weir-injector-policies"), `{"data": {"clicks.yaml": "teem: web"}}`)
	r.makeNamespace("bookshop", "restricted")
	r.create("bookshop", servicePod("first", "true"))
	r.injector.WaitLog("not handed out", "clicks.yaml", "teem")
	for _, namespace := range []string{"bookshop", "shop"} {
		if got := r.configMap(namespace, "weir-sidecar-policies"); !reflect.DeepEqual(got, good) {
			r.t.Errorf("%s has the policy %v", namespace, got)
		}
	}
}

// checkFolders applies deploy/kubernetes, and runs the sidecar there, which has nothing from the injector.
func (r *release) checkFolders() {
	r.makeNamespace("plain", "privileged")
	for _, folder := range []string{"brokers", "sidecar"} {
		tool(r.t, "kubectl", "apply", "--namespace=plain", "--dry-run=server", "--kustomize", "deploy/kubernetes/"+folder)
	}
	tool(r.t, "kubectl", "apply", "--namespace=plain", "--kustomize", "deploy/kubernetes/redirect")
	r.makeSecret("plain", "weir-keys", map[string]string{"store.key": strings.Repeat("5a", 32)})
	r.makeSecret("plain", "weir-credentials", map[string]string{"ca.crt": string(r.secret(home, "weir-brokers")["ca.crt"]), "password": "of-checkout"})
	r.brokers[0].write("/tmp", map[string][]byte{"password": []byte("of-checkout")})
	r.admin("", "cluster", "user", "set", "checkout", "--from-file=/tmp/password")
	r.allow("checkout")
	redis := await[service](r.cluster, http.MethodPost, in("plain", "services"), `{"metadata": {"name": "redis"}, "spec": {"ports": [{"port": 6379}]}}`)
	harness.IP(r.t, "address add "+redis.Spec.ClusterIP+"/16 dev pods")
	r.start("redis-server", "--bind", redis.Spec.ClusterIP, "--protected-mode", "no", "--appendonly", "yes", "--appendfsync", "always")
	r.run(r.findPod("plain", "checkout")).waitReady().produce("e\n", "--bootstrap=weir-1.weir:9092")
	r.checkTopic("a", "b", "card-4111", "d", "e")
}

func (r *release) makeSecret(namespace, name string, files map[string]string) {
	body, err := json.Marshal(map[string]map[string]string{"metadata": {"name": name}, "stringData": files})
	must(r.t, err)
	await[struct{}](r.cluster, http.MethodPost, in(namespace, "secrets"), string(body))
}

// useOwnServers takes the brokers and Redis out of the chart. The brokers, which go on running, stand for a company's own.
func (r *release) useOwnServers() {
	r.makeSecret(home, "company", map[string]string{"ca.crt": string(r.secret(home, "weir-brokers")["ca.crt"])})
	r.helm("upgrade", "--reuse-values", "--values", harness.WriteFile(r.t, r.path("own.yaml"), `
brokers: {enabled: false}
redis: {enabled: false}
sidecar:
  sharedSecret: company
  config:
    upstream:
      brokers: [weir-1.weir.`+home+`.svc:9092]
      tls: {ca_file: /etc/weir-keys/ca.crt}
      sasl: {mechanism: SCRAM-SHA-512, username: '${WEIR_NAMESPACE}', password_file: /etc/weir-credentials/password}
    store:
      namespace: 'eu.${WEIR_STORE}'
      redis: {url: 'redis://redis.plain.svc:6379'}
`))
	r.injector.Kill()
	harness.Eventually(r.t, "an injector with the new values", func() bool {
		for _, next := range get[struct{ Items []podObject }](r.cluster, in(home, "pods")).Items {
			if slices.Contains(next.Spec.Containers[0].Args, "--redis=false") {
				r.injector.restartAs(next).waitReady()
				return true
			}
		}
		return false
	})
	r.makeNamespace("bookings", "restricted")
	r.makeSecret("bookings", "weir-credentials", map[string]string{"password": "of-checkout"})
	r.admin("", "cluster", "user", "set", "bookings", "--from-file=/tmp/password")
	r.allow("bookings")
	// The service's name is as long as a label can be.
	pod := strings.Replace(servicePod("desk", "true"), `"app": "desk"`, `"app": "`+strings.Repeat("d", 63)+`"`, 1)
	r.run(r.create("bookings", pod)).waitReady().produce("f\n")
	r.checkTopic("a", "b", "card-4111", "d", "e", "f")
}

// loseRoot checks that neither a missing root nor other keys in it take from a namespace the key to its records.
func (r *release) loseRoot() {
	root, before := r.secret(home, "weir-root"), r.secret("shop", "weir-sidecar-keys")
	r.injector.Pause()
	for _, name := range []string{"weir-root", "weir-brokers"} { // as when the chart's namespace is deleted
		await[struct{}](r.cluster, http.MethodDelete, in(home, "secrets/"+name), "")
	}
	r.injector.Resume()
	r.injector.WaitLog("weir-root is gone")
	root["store.key"] = []byte(strings.Repeat("5a", 32))
	data, err := json.Marshal(root)
	must(r.t, err)
	await[struct{}](r.cluster, http.MethodPost, in(home, "secrets"), fmt.Sprintf(`{"metadata": {"name": "weir-root"}, "data": %s}`, data))
	r.injector.WaitLog("shop is left as it is")
	if !reflect.DeepEqual(r.secret("shop", "weir-sidecar-keys"), before) {
		r.t.Error("the namespace's keys were replaced")
	}
}

func (r *release) stopWebhook() {
	if status := r.injector.Terminate(); status != 0 {
		r.t.Errorf("the injector exits with %d", status)
	}
	r.checkRefused("shop", servicePod("labelled", "true"), "failed calling webhook")
	for _, pod := range []string{servicePod("other", ""), servicePod("declines", "false"), r.injected(servicePod("has-it", "true"))} {
		if _, err := r.call(http.MethodPost, in("shop", "pods"), pod); err != nil {
			r.t.Error(err)
		}
	}
}

func TestChartRefusesValuesThatCouldNotWork(t *testing.T) {
	t.Parallel()
	for set, want := range map[string]string{
		"broker.replicas=3":                          "'broker'",
		"brokers.replicas=2":                         "/brokers/replicas",
		"redis.enabled=false":                        "would be lost with the pod",
		"brokers.enabled=false":                      "upstream.brokers",
		"sidecar.config.store.persistent=true":       "store.persistent",
		"redis.maxMemory=3gb":                        "must be twice",
		"redis.storage=5G":                           "four times",
		"sidecar.config.store.namespace=all":         "cannot share a store",
		"sidecar.config.store.redis=redis://own":     "set redis.enabled to false",
		"sidecar.config.store.redis.url=redis://own": "set redis.enabled to false",
		"sidecar.config.upstream.brokers={own:9092}": "set brokers.enabled to false",
	} {
		result := harness.Run(t, harness.Command{Path: harness.Need(t, "helm"), Args: []string{"template", "deploy/helm/weir", "--set", set}, Dir: harness.Path(t)})
		if result.Code == 0 || !strings.Contains(result.Stderr, want) {
			t.Errorf("%s: status %d, %s", set, result.Code, result.Stderr)
		}
	}
}

func TestChartPassesBrokerSettingsAsWritten(t *testing.T) {
	t.Parallel()
	settings := []string{
		"log.cleaner.min.cleanable.ratio: 0.3", "log.retention.ms: 31536000000", "log.retention.bytes: -1",
		"auto.create.topics.enable: false", "compression.type: zstd",
	}
	values := harness.WriteFile(t, filepath.Join(t.TempDir(), "values.yaml"), "brokers: {settings: {"+strings.Join(settings, ", ")+"}}")
	rendered := tool(t, "helm", "template", "deploy/helm/weir", "--values", values)
	for _, setting := range settings {
		if flag := `"--set=` + strings.Replace(setting, ": ", "=", 1) + `"`; !strings.Contains(rendered, flag) {
			t.Errorf("the brokers are not given %s", flag)
		}
	}
}

func TestGeneratedManifestsAreCurrent(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	harness.MustRun(t, harness.Command{
		Path: harness.Path(t, "deploy/kubernetes/generate.sh"), Args: []string{dir},
		Env: []string{"PATH=" + filepath.Dir(harness.Binary(t)) + ":" + os.Getenv("PATH")},
	})
	for _, name := range []string{"brokers/brokers.yaml", "sidecar/deployment.yaml", "redirect/deployment.yaml"} {
		generated, err := os.ReadFile(filepath.Join(dir, name))
		must(t, err)
		if string(generated) != read(t, "deploy/kubernetes/"+name) {
			t.Errorf("deploy/kubernetes/%s is out of date: run make manifests", name)
		}
	}
}
