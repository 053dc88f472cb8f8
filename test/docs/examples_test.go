package docs

import (
	"encoding/json"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/weirmq/weir/config"
	"github.com/weirmq/weir/policy"
	"github.com/weirmq/weir/test/harness"
)

func scratchFile(t *testing.T, text string) string {
	return harness.WriteFile(t, filepath.Join(t.TempDir(), "example.yaml"), text)
}

// Each YAML example is a team's file or a proxy.yaml, and loads without a warning.
func TestEveryExampleLoads(t *testing.T) {
	t.Parallel()
	startsWithKey, hasRules := regexp.MustCompile(`^\s*(#.*\n\s*)*(- )?(\w+):\s`), regexp.MustCompile(`(?m)^(rules|baseline):`)
	loaded := 0
	for _, p := range manual(t) {
		for _, b := range p.blocks {
			switch key := startsWithKey.FindStringSubmatch(b.text); {
			case b.language == "json":
				for values := json.NewDecoder(strings.NewReader(b.text)); values.More(); {
					if err := values.Decode(new(json.RawMessage)); err != nil {
						t.Fatalf("%s:\n%s%v", p.path, b.text, err)
					}
				}
			case b.language != "yaml":
				if key != nil && key[3] != "weir" && b.language != "text" { // "weir:" starts an error message
					t.Errorf("%s: fence this as yaml, so that it is loaded, or as text:\n%s", p.path, b.text)
				}
			case hasRules.MatchString(b.text):
				loaded++
				if set, err := policy.Load(scratchFile(t, b.text), policy.Options{}); err != nil {
					t.Errorf("%s:\n%s%v", p.path, b.text, err)
				} else if len(set.Warnings()) > 0 {
					t.Errorf("%s:\n%s%v", p.path, b.text, set.Warnings())
				}
			default:
				loaded++
				if _, err := config.LoadWithoutUpstream(scratchFile(t, b.text)); err != nil {
					t.Errorf("%s:\n%s%v", p.path, b.text, err)
				}
			}
		}
	}
	if loaded == 0 {
		t.Error("found no YAML")
	}
}

// helpTexts holds each command's --help, by the words after "weir".
type helpTexts map[string]string

func (h helpTexts) of(t *testing.T, command string) string {
	if h[command] == "" {
		h[command] = harness.MustWeir(t, append(strings.Fields(command), "--help")...).Stdout
	}
	return h[command]
}

// unknownIn returns the first command or flag in these arguments that weir does not have.
func (h helpTexts) unknownIn(t *testing.T, arguments string) string {
	command, word := "", regexp.MustCompile(`^[a-z][a-z-]*$`)
	for _, next := range strings.Fields(arguments) {
		_, below, isGroup := strings.Cut(h.of(t, command), "Available Commands:")
		if !isGroup || !word.MatchString(next) {
			break
		}
		if !strings.Contains(below, "\n  "+next+" ") {
			return next
		}
		command += " " + next
	}
	_, flags, _ := strings.Cut(h.of(t, command), "\nFlags:")
	for _, flag := range regexp.MustCompile(`--[a-z][a-z0-9-]*`).FindAllString(arguments, -1) {
		if !strings.Contains(flags, " "+flag+" ") {
			return flag
		}
	}
	return ""
}

func TestEveryCommandLineIsKnown(t *testing.T) {
	t.Parallel()
	help := helpTexts{}
	if help.unknownIn(t, "dlq lsit") != "lsit" || help.unknownIn(t, "dlq list --yes") != "--yes" {
		t.Fatal("a wrong command line passes")
	}
	commandLine := regexp.MustCompile(`(?m)(?:^ *|[|&$] |bin/|xargs )weir ((?:[a-z]+\b)(?:[^|&#\n])*)`)
	for _, p := range manual(t) {
		code := codeIn(p.prose)
		for _, b := range p.blocks {
			code = append(code, strings.ReplaceAll(b.text, "\\\n", " "))
		}
		for _, found := range commandLine.FindAllStringSubmatch(strings.Join(code, "\n"), -1) {
			if unknown := help.unknownIn(t, found[1]); unknown != "" {
				t.Errorf("%s: there is no %s in: weir %s", p.path, unknown, found[1])
			}
		}
	}
}
