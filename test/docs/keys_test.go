package docs

import (
	"encoding/json"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weirmq/weir/config"
	"github.com/weirmq/weir/policy"
	"github.com/weirmq/weir/test/harness"
)

// The tests of config/ and policy/ demand a row for each key. These demand that each row is true.

type object = map[string]any

// with returns the JSON object base, with the value at a dotted key replaced.
func with(t *testing.T, base, key, value string) string {
	var root object
	if err := json.Unmarshal([]byte(base), &root); err != nil {
		t.Fatal(err)
	}
	at, names := root, strings.Split(key, ".")
	for _, name := range names[:len(names)-1] {
		if at[name] == nil {
			at[name] = object{}
		}
		at = at[name].(object)
	}
	at[names[len(names)-1]] = value
	return asJSON(t, root)
}

func asJSON[T any](t *testing.T, value T) string {
	text, err := json.Marshal(value)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// checkKeys sets each key of the page's tables to the default that it gives, which must change nothing.
func checkKeys(t *testing.T, path, base string, load func(text string) (meaning string, err error)) {
	want, err := load(base)
	if err != nil {
		t.Fatal(err)
	}
	for _, row := range readPage(t, path).rows(t, `Key \| Default`) {
		defaults := codeIn(row[1])
		for i, key := range codeIn(row[0]) {
			if i >= len(defaults) {
				if _, err := load(with(t, base, key, "x")); err != nil && strings.Contains(err.Error(), "unknown key") {
					t.Errorf("%s: %v", path, err)
				}
			} else if got, err := load(with(t, base, key, defaults[i])); err != nil || got != want {
				t.Errorf("%s: %s is not the default of %s (%v)", path, defaults[i], key, err)
			}
		}
	}
}

func TestConfigKeysAndDefaults(t *testing.T) {
	t.Parallel()
	file := filepath.Join(t.TempDir(), "proxy.yaml")
	for _, path := range []string{"docs/look-up/config.md", "docs/run/redis.md"} {
		checkKeys(t, path, `{"store": {"redis": {"url": "redis://localhost"}}, "upstream": {"standby": {"brokers": "localhost:1"}}}`, func(text string) (string, error) {
			cfg, err := config.LoadWithoutUpstream(harness.WriteFile(t, file, text))
			return asJSON(t, cfg), err
		})
	}
}

func TestRuleKeysAndDefaults(t *testing.T) {
	t.Parallel()
	file := filepath.Join(t.TempDir(), "team.yaml")
	checkKeys(t, "docs/look-up/policy.md", `{"topics": "t", "dedupe": {"header": "id"}, "consumer": {"groups": "g"}}`, func(rule string) (string, error) {
		set, err := policy.Load(harness.WriteFile(t, file, `{"team": "a", "rules": [`+rule+`]}`), policy.Options{})
		if err != nil {
			return "", err
		}
		return asJSON(t, set.Teams()[0].Rules), nil
	})
}
