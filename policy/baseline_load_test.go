package policy

import (
	"fmt"
	"strings"
	"testing"
)

func TestRulesAreNotComparedWithBaselinesPastTheLastWarning(t *testing.T) {
	const baselines = 100
	allocations := func(rules int) float64 {
		team := "team: t\nrules:\n"
		for i := range rules {
			team += fmt.Sprintf("- {topics: t%d, acks: 1}\n", i)
		}
		set := mustLoad(t, "t.yaml", team, "company.yaml", "baseline:\n"+strings.Repeat("- {topics: '*', acks: all}\n", baselines))
		l := loader{teams: set.teams, baselines: set.baselines}
		return testing.AllocsPerRun(1, l.findRulesBelowBaselines)
	}
	if few, many := allocations(50), allocations(200); many > 1.5*few {
		t.Errorf("50 rules take %v allocations, and 200 take %v", few, many)
	}
}
