package policy

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

// folder writes files, given as name and content in turn.
func folder(t testing.TB, files ...string) string {
	t.Helper()
	dir := t.TempDir()
	for file := range slices.Chunk(files, 2) {
		path := filepath.Join(dir, file[0])
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(file[1]), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func mustLoad(t testing.TB, files ...string) *Set {
	t.Helper()
	set, err := Load(folder(t, files...), Options{})
	if err != nil {
		t.Fatal(err)
	}
	return set
}

// refusal returns the error for files that must not load, without their folder.
func refusal(t testing.TB, files ...string) string {
	t.Helper()
	dir := folder(t, files...)
	_, err := Load(dir, Options{})
	if err == nil {
		t.Fatalf("loaded %q", files)
	}
	return strings.ReplaceAll(err.Error(), dir+string(filepath.Separator), "")
}

// withRule is a file whose only rule has this on line 4, from column 5.
func withRule(line string) string {
	return "team: payments\nrules:\n  - topics: ['t']\n    " + line + "\n"
}

const amountSchema = `{"type": "object", "required": ["amount"], "properties": {"amount": {"type": "integer", "minimum": 1}}}`

// ruleKeys has a good and a bad line for each key. The admission package and the end-to-end tests show the rules at work.
var ruleKeys = map[string]struct {
	good   string
	effect func(*Rule) bool
	bad    string
	want   string
}{
	"preset": {"preset: durable", func(r *Rule) bool {
		return r.Acks == AcksAll && r.OnExhausted == Spool && r.Require == Require{3, 2, true}
	}, "preset: durabel", `4:13: preset: "durabel" is not one of durable, fast; did you mean "durable"?`},
	"mode": {"mode: observe", func(r *Rule) bool { return r.Mode == Observe && !r.TakesCustody() && !r.RidesOutOutage() },
		"mode: obsrve", `4:11: mode: "obsrve" is not one of enforce, observe; did you mean "observe"?`},
	"acks": {"acks: 1", func(r *Rule) bool { return r.Acks == AcksLeader },
		"acks: 2", `4:11: acks: "2" is not one of 0, 1, all`},
	"on_weak_acks": {"on_weak_acks: reject", func(r *Rule) bool { return r.OnWeakAcks == Reject },
		"on_weak_acks: drop", `"drop" is not one of upgrade, reject`},
	"require.replication_factor": {"require: {replication_factor: 2}", func(r *Rule) bool { return r.Require == Require{ReplicationFactor: 2} },
		"require: {replication_factor: 0}", `"0" is out of range: use 1 to 1000`},
	"require.min_insync_replicas": {"require: {min_insync_replicas: 2}", func(r *Rule) bool { return r.Require == Require{MinInsyncReplicas: 2} },
		"require: {min_insync_replicas: two}", `"two" is not a whole number`},
	"require.unclean_election": {"require: {unclean_election: false}", func(r *Rule) bool { return r.Require == Require{NoUncleanElection: true} },
		"require: {unclean_election: flase}", `is neither true nor false; did you mean "false"?`},
	"retry.attempts": {"retry: {attempts: 4}", func(r *Rule) bool {
		return r.Retry == Retry{4, 100 * time.Millisecond, 2 * time.Second, 8 * time.Second}
	}, "retry: {attempts: 0}", "is out of range"},
	"retry.backoff": {"retry: {backoff: 5ms}", func(r *Rule) bool { return r.Retry.Backoff == 5*time.Millisecond },
		"retry: {backoff: 100}", `4:22: retry.backoff: "100" has no unit`},
	"retry.max_backoff": {"retry: {max_backoff: 3s}", func(r *Rule) bool { return r.Retry.MaxBackoff == 3*time.Second },
		"retry: {max_backoff: -1s}", "is negative"},
	"retry.deadline": {"retry: {deadline: 1m}", func(r *Rule) bool { return r.Retry.Deadline == time.Minute },
		"retry: {deadline: soon}", "is not a duration"},
	"on_exhausted": {"on_exhausted: reject", func(r *Rule) bool { return r.OnExhausted == Reject && !r.TakesCustody() && !r.RidesOutOutage() },
		"on_exhausted: deadletter", `did you mean "dead_letter"?`},
	"max_record_bytes": {"max_record_bytes: 1MiB", func(r *Rule) bool { return r.MaxRecordBytes == 1<<20 },
		"max_record_bytes: 1,5MB", "is ambiguous"},
	"records.require_key": {"records: {require_key: true}", func(r *Rule) bool { return r.Records.RequireKey && r.Records.Any() },
		"records: {require_key: [id]}", "expected a single value, but found a list"},
	"records.require_headers": {"records: {require_headers: [a, b]}", func(r *Rule) bool { return slices.Equal(r.Records.RequireHeaders, []string{"a", "b"}) },
		"records: {require_headers: ['']}", "is empty"},
	"records.require_json": {"records: {require_json: true}", func(r *Rule) bool {
		return r.Records.CheckValue([]byte("[1]")) == nil && r.Records.CheckValue([]byte("[1")) != nil
	}, "records: {require_json: 2}", "is neither true nor false"},
	"records.json_schema": {"records: {json_schema: amount.json}", func(r *Rule) bool {
		return r.Records.CheckValue([]byte(`{"amount": 1}`)) == nil && r.Records.CheckValue([]byte(`{}`)) != nil
	}, "records: {json_schema: amonut.json}", "4:15: records.json_schema: amonut.json cannot be read: no such file"},
	"on_invalid": {"on_invalid: drop", func(r *Rule) bool { return r.OnInvalid == Drop },
		"on_invalid: spool", "is not one of reject, dead_letter, drop"},
	"on_denied": {"on_denied: dead_letter", func(r *Rule) bool { return r.OnDenied == DeadLetter },
		"on_denied: drop", "is not one of reject, dead_letter"},
	"state_custody": {"state_custody: true", func(r *Rule) bool { return r.For(CompactedTopic) == r && r.For(streamsClient) == r },
		"state_custody: sometimes", "state_custody"},
	"dedupe.header": {"dedupe: {header: message-id}", func(r *Rule) bool { return *r.Dedupe == Dedupe{Header: "message-id", Window: time.Hour} },
		"dedupe: {header: id, key: true}", "exactly one of header: NAME, key: true and field: PATH"},
	"records.schema.value": {"records: {schema: {value: record_name}}", func(r *Rule) bool { return r.Records.Schema == Subjects{Value: RecordName} && r.Records.Any() },
		"records: {schema: {value: topic}}", "is not one of topic_name"},
	"records.schema.key": {"records: {schema: {key: topic_name}}", func(r *Rule) bool { return r.Records.Schema == Subjects{Key: TopicName} },
		"records: {schema: {key: off}}", "checks nothing"},
	"dedupe.field": {"dedupe: {field: payment.id}", func(r *Rule) bool { return r.Dedupe.Field == "payment.id" },
		"dedupe: {field: /payment/id}", "is not a field"},
	"dedupe.key": {"dedupe: {key: true}", func(r *Rule) bool { return r.Dedupe.Key },
		"dedupe: {key: false}", "exactly one of"},
	"dedupe.window": {"dedupe: {key: true, window: 7d}", func(r *Rule) bool { return r.Dedupe.Window == 7*24*time.Hour },
		"dedupe: {key: true, window: 60}", "has no unit"},
	"dead_letter_topic": {"dead_letter_topic: payments.dlq", func(r *Rule) bool { return r.DeadLetterTopic == "payments.dlq" },
		"dead_letter_topic: 'a b'", "dead_letter_topic: \"a b\" is not"},
	"mask": {"mask: [card.number, $key]", func(r *Rule) bool { return len(r.Mask) == 2 && r.Mask[0].String() == "card.number" },
		"mask: [card..number]", "is not a field"},
	"rate.bytes": {"rate: {bytes: 10MB}", func(r *Rule) bool { return r.Rate == Rate{Bytes: 10e6} },
		"rate: {bytes: 10Mbit}", "is not a size"},
	"rate.records": {"rate: {records: 50_000}", func(r *Rule) bool { return r.Rate == Rate{Records: 50000} },
		"rate: {records: 50.000}", "is ambiguous"},
	"consumer.groups": {"consumer: {groups: 'ledger-*'}", func(r *Rule) bool {
		return r.Consumer.Watches("ledger-eu") && !r.Consumer.Watches("audit") && r.Consumer.MaxDeliveries == 3 && r.Consumer.OnPoison == Alert
	}, "consumer: {max_deliveries: 2}", "groups"},
	"consumer.max_deliveries": {"consumer: {groups: a, max_deliveries: 5}", func(r *Rule) bool { return r.Consumer.MaxDeliveries == 5 },
		"consumer: {groups: a, max_deliveries: 0}", "consumer.max_deliveries"},
	"consumer.on_poison": {"consumer: {groups: a, on_poison: dead_letter}", func(r *Rule) bool { return r.Consumer.OnPoison == DeadLetter },
		"consumer: {groups: a, on_poison: drop}", "is not one of alert, dead_letter"},
	"consumer.retry.after": {"consumer: {groups: a, retry: {after: [10s, 1m], topic: r}}", func(r *Rule) bool {
		return slices.Equal(r.RetryFor("a").After, []time.Duration{10 * time.Second, time.Minute}) && r.RetryFor("b") == nil && r.Consumer.OnPoison == DeadLetter
	}, "consumer: {groups: a, retry: {after: [], topic: r}}", "the list is empty"},
	"consumer.retry.topic": {"consumer: {groups: '*', retry: {after: 1s, topic: '{group}.retry'}}", func(r *Rule) bool {
		retry := r.RetryFor("eu/a")
		return retry.TopicFor("eu/a") == "eu_a.retry" && retry.Uses("a.retry") && !retry.Uses(".retry")
	}, "consumer: {groups: a, retry: {after: 1s, topic: 'a b'}}", "is not a topic's name"},
	"notify.url": {"notify: {url: 'https://hooks.example.com/hunter2'}", func(r *Rule) bool {
		return string(r.Notify.URL) == "https://hooks.example.com/hunter2" && !strings.Contains(fmt.Sprint(r.Settings()), "hunter2")
	}, "notify: {url: 'hooks.example.com/hunter2'}", "notify.url: the value is not an http or https URL"},
	"notify.secret_file": {"notify: {url: 'https://hooks.example.com', secret_file: amount.json}", func(r *Rule) bool {
		return filepath.IsAbs(r.Notify.SecretFile) && filepath.Base(r.Notify.SecretFile) == "amount.json"
	}, "notify: {url: 'https://hooks.example.com', secret_file: ''}", "is empty"},
}

func TestEveryKeyOfARule(t *testing.T) {
	manual, err := os.ReadFile("../docs/look-up/policy.md")
	if err != nil {
		t.Fatal(err)
	}
	DefaultRule("").keys().Walk(func(key, _ string) {
		if !strings.Contains(string(manual), "`"+key+"`") {
			t.Errorf("describe %s in docs/look-up/policy.md", key)
		}
		if _, listed := ruleKeys[key]; !listed && key != "topics" {
			t.Errorf("add a good and a bad line for %s to ruleKeys", key)
		}
	})
	for key, c := range ruleKeys {
		t.Run(key, func(t *testing.T) {
			rule := mustLoad(t, "a.yaml", withRule(c.good), "amount.json", amountSchema).Decide(Client{}, "t")
			if !c.effect(rule) {
				t.Errorf("%s gave %+v", c.good, rule)
			}
			if i := slices.IndexFunc(rule.Settings(), func(s Setting) bool { return s.Key == key }); i < 0 || !strings.Contains(rule.Settings()[i].Origin, "a.yaml:4:") {
				t.Errorf("%s is not traced to its line in %v", key, rule.Settings())
			}
			got := refusal(t, "a.yaml", withRule(c.bad))
			if !strings.HasPrefix(got, "a.yaml:4:") || !strings.Contains(got, c.want) || strings.Contains(got, "\n") || strings.Contains(got, "hunter2") {
				t.Errorf("%s:\n got %s\nwant one line with %s", c.bad, got, c.want)
			}
		})
	}
}

func TestRulesOfOneFileShareNothing(t *testing.T) {
	for key, c := range ruleKeys {
		alone := mustLoad(t, "a.yaml", withRule(""), "amount.json", amountSchema).Teams()[0].Rules[0]
		file := withRule(c.good) + "  - topics: [t]\n  - {topics: u, dedupe: {header: other}, records: {require_headers: other}, notify: {url: 'http://other'}}"
		rules := mustLoad(t, "a.yaml", file, "amount.json", amountSchema).Teams()[0].Rules
		if !c.effect(rules[0]) || !slices.EqualFunc(rules[1].Settings(), alone.Settings(), func(a, b Setting) bool { return a.Value == b.Value }) {
			t.Errorf("%s: got %+v and then %+v", key, rules[0], rules[1])
		}
	}
}

func TestBadFiles(t *testing.T) {
	for file, want := range map[string]string{
		"":                                    "a.yaml:1:1: rules is required\na.yaml:1:1: team is required",
		"- topics: [t]":                       "a.yaml:1:1: expected keys with values (team, match, rules), but found a list",
		"team: a/b\nrules: []":                `a.yaml:1:7: team: "a/b" is not a name`,
		"team: a\nrule: []":                   `a.yaml:2:1: unknown key "rule"; did you mean "rules"?`,
		"team: a\nrules: all":                 "a.yaml:2:8: expected keys with values (topics, ",
		"team: a\nrules: [{acks: 1}]":         "a.yaml:2:9: topics is required",
		"team: a\nrules: [{topics: []}]":      "topics: the list is empty",
		"team: a\nrules: [{topics: '^a\\.'}]": "can never match: topic names hold only",
		"team: a\nrules: [{topics: 'a|b'}]":   "several of them as a list",
		"team: a\nrules: [{topics: 'a[b'}]":   "has a [ that does not open a set",
		"team: a\nrules:\n- topics: [*.x]":    "must be quoted",
		"team: a\nrules:\n- topics: *":        "must be quoted",

		"team: a\nmatch: {client_ids: []}\nrules: []":     "a.yaml:2:21: match.client_ids: the list is empty",
		"team: a\nmatch: {principals: ['']}\nrules: []":   "match.principals: \"\" is not a pattern",
		"team: a\nmatch: {client_ids: [‘a*’]}\nrules: []": "starts with a typographic quote",
		"team: a\nclient_ids: [a]\nrules: []":             `did you mean to put it under "match"?`,

		withRule("deadline: 1s"):           `unknown key "deadline"; did you mean to put it under "retry"?`,
		withRule("acks:"):                  "acks: has no value",
		withRule("dedupe:"):                "dedupe is empty",
		withRule("acks: ${ACKS}"):          "cannot read the environment",
		withRule("acks: 1\n    acks: all"): `a.yaml:5:5: duplicate key "acks": it is given twice, first on line 4`,
		withRule("retry:\n\tattempts: 1"):  "a.yaml:5:1: this line is indented with a tab",

		withRule("acks: 1") + "---\nteam: b": "a.yaml:6:1: a second YAML document",
	} {
		if got := refusal(t, "a.yaml", file); !strings.Contains(got, want) {
			t.Errorf("%q:\n got %s\nwant %s", file, got, want)
		}
	}
}

func TestEveryErrorIsReportedAtOnce(t *testing.T) {
	got := refusal(t, "a.yaml", withRule("ack: all\n    mode: watch\n    retry: {deadline: 8}"), "b.yml", "team: b\nrules: [{topic: x}]")
	want := `a.yaml:4:5: unknown key "ack"; did you mean "acks"?
a.yaml:5:11: mode: "watch" is not one of enforce, observe
a.yaml:6:23: retry.deadline: "8" has no unit; add ms, s, m, h or d, as in 100ms or 8s
b.yml:2:10: unknown key "topic"; did you mean "topics"?`
	if got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestKeysOverrideThePresetWhereverTheyStand(t *testing.T) {
	rule := mustLoad(t, "a.yaml", withRule("retry: {attempts: 5}\n    preset: fast")).Decide(Client{}, "t")
	got := map[string]string{}
	for _, s := range rule.Settings() {
		got[s.Key] = s.Value + " from " + filepath.Base(s.Origin)
	}
	for key, want := range map[string]string{
		"retry.attempts": "5 from a.yaml:4:13", "retry.deadline": "1s from preset fast", "retry.backoff": "100ms from default",
		"acks": "0 from preset fast", "on_exhausted": "drop from preset fast", "dedupe": "off from default",
	} {
		if got[key] != want {
			t.Errorf("%s is %s, want %s", key, got[key], want)
		}
	}
	rule = mustLoad(t, "a.yaml", withRule("require: {replication_factor: 2, unclean_election: true}\n    preset: durable")).Decide(Client{}, "t")
	if rule.Require != (Require{ReplicationFactor: 2, MinInsyncReplicas: 2}) {
		t.Errorf("require is %+v", rule.Require)
	}
}

func TestSchemaChecks(t *testing.T) {
	records := mustLoad(t, "a.yaml", withRule("records: {json_schema: 'my schemas/#pay.json'}"),
		"my schemas/#pay.json", "\ufeff"+`{"$ref": "amount.json"}`, "my schemas/amount.json", amountSchema).Decide(Client{}, "t").Records
	for value, want := range map[string]string{
		`{"amount": 5, "note": "1e99999 \" \\"}`: "<nil>",
		`{"amount": "4111111111111111"}`:         `the value does not satisfy #pay.json: "/amount" is of type string, not integer`,
		`{"amount": -4111}`:                      `the value does not satisfy #pay.json: "/amount" fails "minimum"`,
		`{}`:                                     `the value does not satisfy #pay.json: "/" lacks the required ["amount"]`,
		`{"amount": 1e999999999}`:                "the value holds a number too long or too large to check against #pay.json",
		`{"amount": 1} {}`:                       "the value is not valid JSON",
		"\"\xff\"":                               "the value is not valid JSON",
		"":                                       "the value is not valid JSON",
	} {
		if got := fmt.Sprint(records.CheckValue([]byte(value))); got != want {
			t.Errorf("%q:\n got %s\nwant %s", value, got, want)
		}
	}
	for schema, want := range map[string]string{
		"{\n\"type\": }":                      "s.json:2 is not valid JSON",
		`{"type": "objekt"}`:                  "s.json is not a valid JSON Schema",
		`{"$ref": "http://127.0.0.1:1/else"}`: "none is fetched",
	} {
		if got := refusal(t, "a.yaml", withRule("records: {json_schema: s.json}"), "s.json", schema); !strings.Contains(got, want) {
			t.Errorf("%s:\n got %s\nwant %s", schema, got, want)
		}
	}
}
