// Package docs keeps the references in docs/ true to the code.
package docs

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const root = "../.."

const metricsHead = `# Metrics

'make docs' writes this page from the declarations in the code. A sidecar serves '/metrics' on its 'admin' and 'metrics'
addresses, and a broker on '--metrics', both with Go's runtime and process metrics. A series with labels may appear only
with its first event. The page beside each metric gives its labels. [operations.md](operations.md) has the alerts.
`

var (
	// A declaration is a name, with a sentence of help as the next string.
	declaration = regexp.MustCompile(`"([a-z]+_[a-z_]*[a-z])",\s*(?:Help:\s*)?"([A-Z0-9](?:[^"\\\n]|\\.)*\.)"`)
	// A file may put one prefix before all its names.
	sharedPrefix = regexp.MustCompile(`"(weir_[a-z_]+_)"\s*\+`)
	wholeName    = regexp.MustCompile(`"(weir_[a-z_]*[a-z])"`)
)

// declaredMetrics returns each metric's help by its name.
func declaredMetrics(t *testing.T) map[string]string {
	help := map[string]string{}
	var named []string
	err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && path != root && entry.IsDir() && (entry.Name() == "test" || entry.Name()[0] == '.') {
			return filepath.SkipDir
		}
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		content, err := os.ReadFile(path)
		source := string(content)
		if !strings.Contains(source, "weir_") {
			return err
		}
		prefix := sharedPrefix.FindStringSubmatch(source)
		for _, found := range declaration.FindAllStringSubmatch(source, -1) {
			if strings.HasPrefix(found[1], "weir_") {
				help[found[1]] = found[2]
			} else if prefix != nil {
				help[prefix[1]+found[1]] = found[2]
			}
		}
		for _, found := range wholeName.FindAllStringSubmatch(source, -1) {
			named = append(named, found[1])
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range named {
		if help[name] == "" {
			t.Errorf("no sentence of help follows %s in the code", name)
		}
	}
	return help
}

func TestMetricsReferenceIsCurrent(t *testing.T) {
	path := filepath.Join(root, "docs", "metrics.md")
	help := declaredMetrics(t)
	pages := map[string]string{}
	for _, page := range []string{"sidecar", "custody", "policy", "dead-letters", "poison", "notify", "store", "redis", "cluster", "groups", "transactions", "broker"} {
		content, err := os.ReadFile(filepath.Join(root, "docs", page+".md"))
		if err != nil {
			t.Fatal(err)
		}
		for name := range help {
			short := page == "broker" && strings.Contains(string(content), "`"+strings.TrimPrefix(name, "weir_broker_")+"`")
			if pages[name] == "" && (short || strings.Contains(string(content), "`"+name)) {
				pages[name] = fmt.Sprintf("[%s](%[1]s.md)", page)
			}
		}
	}
	page := strings.ReplaceAll(metricsHead, "'", "`")
	for _, part := range []string{"Sidecar", "Broker"} {
		page += "\n## " + part + "\n\n| Name | Meaning | Page |\n|---|---|---|\n"
		for _, name := range slices.Sorted(maps.Keys(help)) {
			if strings.HasPrefix(name, "weir_broker_") == (part == "Broker") {
				page += fmt.Sprintf("| `%s` | %s | %s |\n", name, help[name], pages[name])
			}
		}
	}
	if os.Getenv("WEIR_WRITE_DOCS") != "" {
		if err := os.WriteFile(path, []byte(page), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if got, err := os.ReadFile(path); err != nil || string(got) != page {
		t.Fatalf("docs/metrics.md is out of date: run make docs (%v)", err)
	}
}
