package cli

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v4"
)

func runPolicy(args ...string) (status int, stdout, stderr string) {
	return runWeir(append([]string{"policy"}, args...)...)
}

func writePolicy(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "a.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestPolicyCheck(t *testing.T) {
	doubtful := writePolicy(t, "team: a\nrules: [{topics: '*'}, {topics: b}]")
	broken := writePolicy(t, "team: a\nrules: [{topics: b, ack: 1, mode: \"\\e[2J\"}]")
	forDev := writePolicy(t, "policies: .")
	if err := os.WriteFile(filepath.Join(filepath.Dir(forDev), "team.yaml"), []byte("team: a\nrules: [{topics: b}]"), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		args   []string
		status int
		want   string
	}{
		{[]string{"../../../../deploy/policies"}, 0, "ok: 2 teams, 2 rules, 0 warnings\n"},
		{[]string{"../../../../proxy.yaml"}, 0, "ok: 2 teams"},
		{[]string{forDev}, 0, "ok: 1 team, 1 rule, 1 warning"},
		{[]string{"--strict", forDev}, 2, "'weir dev' takes this file and 'weir proxy' does not"},
		{[]string{doubtful}, 0, `:2:33: warning: "b" can never match`},
		{[]string{"--strict", doubtful}, 2, "has 0 errors and 1 warning"},
		{[]string{broken}, 2, `a.yaml:2:21: unknown key "ack"; did you mean "acks"?`},
		{[]string{broken}, 2, "has 2 errors"},
		{[]string{"--json", broken}, 2, `"column": 21`},
		{[]string{"--team", "paymnts", "../../../../deploy/policies"}, 2, `did you mean "payments"?`},
		{[]string{"missing"}, 2, "missing: the policies cannot be read: no such file"},
	} {
		status, stdout, stderr := runPolicy(append([]string{"check"}, c.args...)...)
		if status != c.status || !strings.Contains(stdout+stderr, c.want) || strings.Contains(stdout+stderr, "\x1b") {
			t.Errorf("%q: status %d\n%s%s\nwant %d and %s", c.args, status, stdout, stderr, c.status, c.want)
		}
	}
}

func TestPolicyExplain(t *testing.T) {
	t.Chdir("../../../..")
	_, stdout, stderr := runPolicy("explain", "--topic", "payments.card")
	for _, want := range []string{
		`Team payments \(every client\), rule at deploy/policies/payments.yaml:\d+:5`, `on_exhausted +spool +preset durable`,
		`require.unclean_election +false +preset durable`, `on_invalid +dead_letter +deploy/policies/payments.yaml:\d+:5`, `retry.deadline +8s +default`,
	} {
		if !regexp.MustCompile(want).MatchString(stdout) {
			t.Errorf("no %s in\n%s%s", want, stdout, stderr)
		}
	}
	file := writePolicy(t, "team: a\nmatch: {client_ids: 'pay-*'}\nrules: [{topics: t}]")
	status, stdout, _ := runPolicy("explain", "--topic", "t", "--client-id", "web", "--policies", file)
	if status != 0 || !strings.Contains(stdout, "pass through unchanged") || !strings.Contains(stdout, "but only for client IDs pay-*") {
		t.Errorf("status %d\n%s", status, stdout)
	}
}

func TestPolicyExplainReadsTheConfigurationOfWeirDev(t *testing.T) {
	configuration := writePolicy(t, "policies: "+writePolicy(t, "team: a\nrules: [{topics: t}]"))
	if status, stdout, stderr := runPolicy("explain", "--topic", "t", "--config", configuration); status != 0 || !strings.Contains(stdout, "Team a") {
		t.Errorf("status %d\n%s%s", status, stdout, stderr)
	}
}

// The schemas in deploy/schemas are what the loaders' own tables give, and editors check files as the loaders do.
func TestPolicySchemasAreInStep(t *testing.T) {
	const rule, upstream = "team: a\nrules:\n- topics: [t]\n  ", "upstream: {brokers: [a:1]}\n"
	shipped := func(path string) string {
		text, err := os.ReadFile("../../../../" + path)
		if err != nil {
			t.Fatal(err)
		}
		return string(text)
	}
	t.Setenv("GRACE", "1s")
	for kind, files := range map[string]map[string]bool{
		"policy": {
			shipped("deploy/policies/payments.yaml"): true, shipped("deploy/policies/clickstream.yaml"): true,
			rule + "acks: -1": true, rule + "acks: ALL": true, rule + "rate: {bytes: 1 MiB}": true, rule + "on_invalid: dead-letter": true,
			"x-a: &a {topics: t}\nteam: a\nrules: *a": true, "x-a: &a {topics: t, acks: all}\nbaseline: [*a]": true,
			"baseline: {topics: '*', except: a, require: {replication_factor: 3}}": true, "baseline: {topics: '*', preset: fast}": false,

			rule + "acks: 2": false, rule + "ack: 1": false, rule + "retry: {deadline: 8}": false, rule + "on_denied: drop": false,
			rule + "retry: {attempts: 0}": false, rule + "notify: {}": false, "team: a": false, "team: a\nrules: [{acks: 1}]": false,
		},
		"proxy": {
			shipped("proxy.yaml"): true, upstream + "shutdown_grace: ${GRACE}": true, upstream + "store: {redis: 'redis://r'}": true,
			upstream + "store: {redis: {url: 'redis://r', lease: 3s}}": true,

			upstream + "lisen: a:1": false, upstream + "listen: 9092": false, upstream + "store: {persistent: maybe}": false, "listen: a:1": false,
		},
	} {
		_, generated, _ := runPolicy("schema", kind)
		if generated != shipped("deploy/schemas/"+kind+".schema.json") {
			t.Errorf("deploy/schemas/%s.schema.json is out of date; run make schemas", kind)
		}
		doc, err := jsonschema.UnmarshalJSON(strings.NewReader(generated))
		compiler := jsonschema.NewCompiler()
		if err != nil || compiler.AddResource("s.json", doc) != nil {
			t.Fatal(err)
		}
		schema := compiler.MustCompile("s.json")
		for text, valid := range files {
			var parsed any
			if err := yaml.Unmarshal([]byte(text), &parsed); err != nil {
				t.Fatal(err)
			}
			asJSON, _ := json.Marshal(parsed)
			instance, _ := jsonschema.UnmarshalJSON(bytes.NewReader(asJSON))
			if err := schema.Validate(instance); (err == nil) != valid {
				t.Errorf("%q: the schema says %v", text, err)
			}
			if status, stdout, _ := runPolicy("check", "--strict", writePolicy(t, text)); (status == 0) != valid && text != shipped("proxy.yaml") {
				t.Errorf("%q: the loader says %s", text, stdout)
			}
		}
	}
}
