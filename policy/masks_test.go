package policy

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"
)

func TestAPinnedSidecarNeverLosesAnotherTeamsMask(t *testing.T) {
	const everything = "[$key $value $header.*]"
	for name, c := range map[string]struct{ other, want string }{
		"sound":                {"team: pay\nrules:\n  - {topics: ['pay.*'], mask: [card.number, $key]}", "[card.number $key]"},
		"no YAML":              {"team: pay\nrules:\n  - {topics: ['pay.*', mask: [card.number]", everything},
		"a bad field":          {"team: pay\nrules:\n  - {topics: ['pay.*'], mask: [card..number]}", everything},
		"a misspelt key":       {"team: pay\nrules:\n  - {topics: ['pay.*'], masks: [card.number]}", everything},
		"broken, with no mask": {"team: pay # no mask\nrules:\n  - {topics: ['pay.*'], acks: many}", "[]"},
	} {
		dir := t.TempDir()
		for file, text := range map[string]string{"web.yaml": "team: web\nrules:\n  - {topics: [web]}", "pay.yaml": c.other} {
			if err := os.WriteFile(filepath.Join(dir, file), []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		var made, read Copy
		loaded, err := Load(dir, Options{Team: "web", SkipBroken: true, Copy: &made})
		if err != nil {
			t.Fatal(name, err)
		}
		stored, _ := json.Marshal(made)
		if err := json.Unmarshal(stored, &read); err != nil {
			t.Fatal(name, err)
		}
		restored, err := read.Restore("web")
		if err != nil {
			t.Fatal(name, err)
		}
		if before, after := fmt.Sprint(loaded.Mask("pay.cards")), fmt.Sprint(restored.Mask("pay.cards")); before != c.want || after != c.want {
			t.Errorf("%s: the mask is %s, and %s on the last good policy; want %s", name, before, after, c.want)
		}
	}
}
