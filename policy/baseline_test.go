package policy

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

// inForce has the settings that a baseline can touch and that are on.
func inForce(r *Rule) string {
	if r == nil {
		return "none"
	}
	var on []string
	for _, s := range r.Settings() {
		group, _, _ := strings.Cut(s.Key, ".")
		if strings.Contains("mode acks require records max_record_bytes mask on_exhausted", group) && s.Value != "off" && s.Value != "false" && s.Key != "require.unclean_election" {
			on = append(on, s.Key+"="+s.Value)
		}
	}
	if r.Observed != nil {
		on = append(on, "beside", inForce(r.Observed))
	}
	return strings.Join(on, " ")
}

func TestTheStricterValueWins(t *testing.T) {
	dir := folder(t, "company.yaml", `baseline:
- {topics: '*', except: 'clicks.*', acks: all}
- {topics: 'pay.*', acks: 1, require: {replication_factor: 3}, max_record_bytes: 1KiB, records: {require_headers: [id]}, mask: [card]}
- {topics: ['*.trial', pay.fast], mode: observe, records: {require_key: true}}
- {topics: '*.a-b-changelog', except: 'pay.*', records: {require_json: true}}`,
		"pay.yaml", `team: pay
match: {client_ids: pay}
rules:
- {topics: [pay.fast, clicks.a], preset: fast}
- {topics: pay.strict, require: {replication_factor: 5}, max_record_bytes: 10B, records: {require_headers: [trace]}}
- {topics: pay.watched, mode: observe, acks: 1}`,
		"web.yaml", "team: web\nrules: [{topics: web}]")
	const payFloor = "require.replication_factor=3 on_exhausted=%s max_record_bytes=1KiB records.require_headers=id mask=card"
	alone := "mode=enforce acks=all " + fmt.Sprintf(payFloor, "retry_later")
	trial := "mode=observe acks=0 on_exhausted=retry_later records.require_key=true"
	for _, c := range []struct{ team, client, topic, want string }{
		{"", "x", "unnamed", "mode=enforce acks=all on_exhausted=retry_later"},
		{"", "x", "__internal", "mode=enforce acks=all on_exhausted=retry_later"},
		{"", "x", "clicks.a", "none"},
		{"", "x", "clicks.trial", trial},
		{"", "pay", "clicks.a", "mode=enforce acks=0 on_exhausted=drop"},
		{"", "pay", "pay.fast", "mode=enforce acks=all " + fmt.Sprintf(payFloor, "drop") + " beside " + trial},
		{"", "pay", "pay.strict", "mode=enforce acks=all require.replication_factor=5 on_exhausted=spool max_record_bytes=10B records.require_headers=trace, id mask=card"},
		{"", "pay", "pay.watched", alone + " beside mode=observe acks=1 on_exhausted=spool"},
		{"web", "pay", "pay.strict", alone},
		{"web", "x-StreamThread-1-producer", "pay.other", alone},
		{"", "x", "pay.a-b-changelog", strings.Replace(alone, " records.require_headers=id", "", 1)},
		{"", "x", "web.a-b-changelog", "mode=enforce acks=all on_exhausted=retry_later records.require_json=true"},
	} {
		set, err := Load(dir, Options{Team: c.team, SkipBroken: true})
		if err != nil {
			t.Fatal(err)
		}
		rule := set.Decide(Client{ID: c.client}, c.topic)
		if got := inForce(rule); got != c.want {
			t.Errorf("%s, %s, %s:\n got %s\nwant %s", c.team, c.client, c.topic, got, c.want)
		}
		if rule != nil && rule.BaselineOnly && (rule.TakesCustody() || rule.RidesOutOutage()) {
			t.Errorf("%+v: a baseline alone takes custody", c)
		}
		if allocs := testing.AllocsPerRun(10, func() { set.Decide(Client{ID: c.client}, c.topic) }); allocs != 0 {
			t.Errorf("%+v: a decision allocates %v times", c, allocs)
		}
		if masked := len(set.Mask(c.topic)) > 0; masked != strings.HasPrefix(c.topic, "pay.") {
			t.Errorf("%+v: masked is %v", c, masked)
		}
	}
}

func TestBothSchemasHold(t *testing.T) {
	set := mustLoad(t, "a.json", `{"required": ["a"]}`, "b.json", `{"required": ["b"]}`,
		"company.yaml", "baseline: {topics: '*', records: {json_schema: a.json}}", "t.yaml", "team: t\nrules: {topics: t, records: {json_schema: b.json}}")
	for value, valid := range map[string]bool{`{"a":1}`: false, `{"b":1}`: false, `{"a":1,"b":1}`: true} {
		err := set.Decide(Client{}, "t").Records.Each(func(r *Records) error { return r.CheckValue([]byte(value)) })
		if (err == nil) != valid {
			t.Errorf("%s: %v", value, err)
		}
	}
}

func TestABaselineLocksOutNoClientThatTheTeamLetsIn(t *testing.T) {
	set := mustLoad(t, "company.yaml", "baseline: {topics: '*', acks: all}", "t.yaml", "team: t\nrules: {topics: t, acks: 1, on_weak_acks: reject}")
	if rule := set.Decide(Client{}, "t"); rule.Acks != AcksAll || rule.RejectsAcks(AcksLeader) || !rule.RejectsAcks(AcksNone) {
		t.Errorf("got %+v", rule)
	}
}

func TestAskingForLessIsWarnedOfWithBothLines(t *testing.T) {
	const company = "baseline:\n  topics: '*'\n  except: 'clicks.*'\n  acks: all\n  require: {replication_factor: 3}\n  records: {require_key: true}\n  mask: card"
	for rule, want := range map[string]string{
		"topics: a":                                   "",
		"topics: 'clicks.e*', acks: 0":                "",
		"topics: a, records: {require_json: true}":    "",
		"topics: 'cl*', acks: 1":                      "t.yaml:2:24: warning: team t asks for acks: 1, but the baseline at company.yaml:4:3 has acks: all",
		"topics: a, preset: fast":                     "t.yaml:2:20: warning: team t asks for acks: 0 (preset fast), but the baseline at company.yaml:4:3",
		"topics: a, require: off":                     "t.yaml:2:20: warning: team t asks for require.replication_factor: off, but the baseline at company.yaml:5:13",
		"topics: a, require: {replication_factor: 2}": "t.yaml:2:30: warning: team t asks for require.replication_factor: 2, but the baseline at company.yaml:5:13",
		"topics: a, records: {require_key: false}":    "asks for records.require_key: false, but the baseline at company.yaml:6:13",
		"topics: a, mask: off":                        "asks for mask: off, but the baseline at company.yaml:7:3",
		"topics: a, mode: observe":                    "the baseline at company.yaml:2:3 is enforced",
	} {
		set := mustLoad(t, "company.yaml", company, "t.yaml", "team: t\nrules: {"+rule+"}")
		got := strings.ReplaceAll(set.Warnings().Error(), filepath.Dir(set.Teams()[0].File())+string(filepath.Separator), "")
		if !strings.Contains(got, want) || len(set.Warnings()) != min(len(want), 1) {
			t.Errorf("%s: got %s", rule, got)
		}
	}
}

func TestBadBaselines(t *testing.T) {
	for text, want := range map[string]string{
		"baseline:":                "topics is required",
		"baseline: []":             "the list is empty",
		"baseline: {topics: '*'}":  "demands nothing",
		"baselines: {topics: '*'}": `did you mean "baseline"`,
		"baseline: {topics: '*', acks: all, on_exhausted: spool}": `unknown key "on_exhausted"`,
		"team: a\nbaseline: {topics: '*', acks: all}":             "a file of its own",
	} {
		if got := refusal(t, "company.yaml", text); !strings.Contains(got, want) {
			t.Errorf("%s: got %s", text, got)
		}
	}
}

func TestHashGoesByMeaning(t *testing.T) {
	const (
		company = "baseline: [{topics: '*', except: [a, b], acks: all}, {topics: c, mask: card.number}]"
		pay     = "team: pay\nrules:\n- {topics: [p, 'q*'], preset: fast, records: {json_schema: s.json}}\n- {topics: 'p*', notify: {url: 'http://127.0.0.1/a'}}"
	)
	hashes := func(team string, changed ...string) [2]string {
		files := append([]string{"company.yaml", company, "pay.yaml", pay, "web.yaml", "team: web\nrules: {topics: w}",
			"s.json", `{"$ref": "t.json", "type": "object"}`, "t.json", `{"required": ["a"]}`}, changed...)
		set, err := Load(folder(t, files...), Options{Team: team, SkipBroken: true})
		if err != nil {
			t.Fatal(err)
		}
		return [2]string{set.Hash(), set.BaselineHash()}
	}
	all, pinned := hashes(""), hashes("pay")
	if all[0] == pinned[0] || all[1] != pinned[1] {
		t.Errorf("without a team %v, and with one %v", all, pinned)
	}
	for _, c := range []struct {
		file, text            string
		all, pinned, baseline bool // which change
	}{
		{"company.yaml", "\ufeff# floor\r\nbaseline:\r\n- {mask: [$.card.number], topics: [c]}\r\n- {topics: ['**'], except: 'b, a', acks: -1, mode: enforce}", false, false, false},
		{"pay.yaml", strings.Replace(pay, "[p, 'q*'], preset: fast", "['q*', p], acks: 0, on_exhausted: DROP, retry: {attempts: 3, deadline: 1000ms}", 1), false, false, false},
		{"s.json", "{\"type\":\"object\",\n\"$ref\":\"t.json\"}", false, false, false},
		{"t.json", `{"required": ["b"]}`, true, true, false},
		{"pay.yaml", strings.Replace(pay, "1/a", "1/b", 1), true, true, false},
		{"web.yaml", "team: web\nrules: {topics: w, acks: 1}", true, false, false},
		{"web.yaml", "team: web\nrules: {topics: w, mask: a}", true, true, false},
		{"company.yaml", strings.Replace(company, "[a, b]", "a", 1), true, true, true},
	} {
		nowAll, nowPinned := hashes("", c.file, c.text), hashes("pay", c.file, c.text)
		if (nowAll[0] != all[0]) != c.all || (nowPinned[0] != pinned[0]) != c.pinned || (nowAll[1] != all[1]) != c.baseline {
			t.Errorf("%s: %v became %v, and %v became %v", c.text, all, nowAll, pinned, nowPinned)
		}
	}
}

func TestRaisedRulesAreMadeAndSharedConcurrently(t *testing.T) {
	file := filepath.Join(t.TempDir(), "baseline.yaml")
	if err := os.WriteFile(file, []byte("baseline: [{topics: '*', acks: all}, {topics: 'a*', records: {require_key: true}}]"), 0o600); err != nil {
		t.Fatal(err)
	}
	set, err := Load(file, Options{})
	if err != nil {
		t.Fatal(err)
	}
	var deciding sync.WaitGroup
	for i := range 16 {
		deciding.Go(func() {
			rule := set.Decide(Client{}, []string{"a", "b"}[i%2]).Spooling(AcksLeader)
			if rule.Acks != AcksAll || rule.Records.RequireKey != (i%2 == 0) {
				t.Errorf("got %+v", rule.Settings())
			}
		})
	}
	deciding.Wait()
}
