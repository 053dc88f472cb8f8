package meta

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "rewrite the tables in docs/look-up/broker-settings.md")

const (
	settingsPage         = "../../../docs/look-up/broker-settings.md"
	onlyForTieredStorage = "As in Kafka, no effect without tiered storage."
)

func settingCells(s *Setting) (fallback, allowed string) {
	switch {
	case s.Default == nil:
		fallback = "see meaning"
	case *s.Default == "9223372036854775807":
		fallback = "no limit"
	case *s.Default != "":
		fallback = "`" + *s.Default + "`"
	}
	allowed = strings.ReplaceAll(s.field.Tag.Get("oneof"), ",", ", ")
	if s.field.Tag.Get("max") != "" {
		allowed = s.field.Tag.Get("min") + " to " + s.field.Tag.Get("max")
	} else if least := s.field.Tag.Get("min"); least != "" {
		allowed = "from " + least
	}
	return fallback, allowed
}

func settingTables() string {
	var page strings.Builder
	page.WriteString("## Topics\n\n| Setting | Its default on brokers | Default | Values | Meaning |\n|---|---|---|---|---|\n")
	var tiered []string
	for _, s := range TopicSettings {
		if s.Doc == onlyForTieredStorage {
			tiered = append(tiered, "`"+s.Key+"`")
			continue
		}
		inherits := ""
		if s.Inherits != nil {
			inherits = "`" + s.Inherits.Key + "`"
		}
		if s.Scope == ClusterWide {
			inherits += " (cluster)"
		}
		fallback, allowed := settingCells(s)
		fmt.Fprintf(&page, "| `%s` | %s | %s | %s | %s |\n", s.Key, inherits, fallback, allowed, s.Doc)
	}
	fmt.Fprintf(&page, "\nThese are taken too, and as in Kafka have no effect without tiered storage: %s.\n", strings.Join(tiered, ", "))
	page.WriteString("\n## Groups\n\n| Setting | Its default on brokers | Default | Values | Meaning |\n|---|---|---|---|---|\n")
	listed := map[string]bool{}
	for _, s := range GroupSettings {
		inherits := ""
		if s.Inherits != nil {
			inherits = "`" + s.Inherits.Key + "`"
			listed[s.Inherits.Key] = s.Inherits.Scope == AtStart
		}
		fallback, allowed := settingCells(s)
		fmt.Fprintf(&page, "| `%s` | %s | %s | %s | %s |\n", s.Key, inherits, fallback, allowed, s.Doc)
	}
	page.WriteString("\n## Brokers\n\n| Setting | Live | Default | Values | Meaning |\n|---|---|---|---|---|\n")
	for _, s := range BrokerSettings {
		if fallback, allowed := settingCells(s); !s.forTopic && !listed[s.Key] {
			fmt.Fprintf(&page, "| `%s` | %s | %s | %s | %s |\n", s.Key, s.Scope, fallback, allowed, s.Doc)
		}
	}
	return page.String()
}

func TestDocsListEverySetting(t *testing.T) {
	page, err := os.ReadFile(settingsPage)
	if err != nil {
		t.Fatal(err)
	}
	introduction, _, _ := strings.Cut(string(page), "## Topics\n")
	switch want := introduction + settingTables(); {
	case *update:
		if err := os.WriteFile(settingsPage, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	case string(page) != want:
		t.Fatal("docs/look-up/broker-settings.md is out of date: run go test ./broker/internal/meta -update")
	}
}
