package report

import (
	"slices"
	"testing"
	"time"
)

func TestStale(t *testing.T) {
	on := func(address, team, hash, baseline string, day int, release string, teams ...string) Sidecar {
		return Sidecar{Address: address, Team: team, Teams: teams, Hash: hash, BaselineHash: baseline, ChangedAt: time.Unix(int64(day)*86400, 0), Release: release}
	}
	for name, c := range map[string]struct {
		fleet []Sidecar
		old   []string
	}{
		"the first to get a change is not the odd one out": {[]Sidecar{
			on("a", "", "h1", "", 1, "devel"), on("b", "", "h1", "", 1, "devel"), on("c", "", "h2", "", 2, "devel")}, []string{"a policy", "b policy"}},
		"a late copy of an old policy is still old": {[]Sidecar{
			on("a", "", "h1", "", 1, ""), on("b", "", "h1", "", 3, ""), on("c", "", "h2", "", 2, "")}, []string{"a policy", "b policy"}},
		"teams are compared apart": {[]Sidecar{
			on("a", "pay", "h1", "b1", 1, ""), on("b", "web", "h2", "b1", 2, ""), on("c", "web", "h3", "b1", 3, "")}, []string{"b policy"}},
		"so are folders without a team in common": {[]Sidecar{
			on("a", "", "h1", "", 1, "", "pay"), on("b", "", "h2", "", 2, "", "web"), on("c", "", "h3", "", 3, "", "ads", "web")}, []string{"b policy"}},
		"the baseline is compared across teams": {[]Sidecar{
			on("a", "pay", "h1", "", 1, ""), on("b", "web", "h2", "b1", 2, "")}, []string{"a policy"}},
		"a new service without the baseline makes no other old": {[]Sidecar{
			on("a", "pay", "h1", "b1", 1, ""), on("b", "web", "h2", "", 2, "")}, []string{"b policy"}},
		"nor does one without a team's file": {[]Sidecar{
			on("a", "", "h1", "b1", 1, "", "pay"), on("b", "", "h2", "b1", 2, ""), on("c", "", "h3", "b1", 3, "", "web")}, nil},
		"releases go by their numbers": {[]Sidecar{
			on("a", "", "h", "", 1, "v1.9.0"), on("b", "", "h", "", 1, "1.10.0"), on("c", "", "h", "", 1, "devel"), on("d", "", "h", "", 1, "v1.10.0-rc.1"),
			{Address: "e"}, {Address: "f", Error: "refused"}}, []string{"a release", "d release", "e release"}},
		"broken files": {[]Sidecar{{Address: "a", Hash: "h", BrokenFiles: true}}, []string{"a policy"}},
	} {
		Stale(c.fleet, nil)
		var old []string
		for _, s := range c.fleet {
			if s.OldPolicy != "" {
				old = append(old, s.Address+" policy")
			}
			if s.OldRelease != "" {
				old = append(old, s.Address+" release")
			}
		}
		if !slices.Equal(old, c.old) {
			t.Errorf("%s: got %q", name, old)
		}
	}
}
