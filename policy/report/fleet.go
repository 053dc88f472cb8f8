package report

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/mod/semver"
)

// Sidecar is what one sidecar of a fleet runs.
type Sidecar struct {
	Address string `json:"address"`
	Error   string `json:"error,omitempty"` // why it did not respond

	Team         string    `json:"team,omitempty"` // its setting
	Teams        []string  `json:"-"`              // those in force, if they are known
	Hash         string    `json:"hash,omitempty"`
	BaselineHash string    `json:"baseline_hash,omitempty"`
	ChangedAt    time.Time `json:"changed_at,omitzero"`
	BrokenFiles  bool      `json:"broken_files,omitempty"`
	Release      string    `json:"release,omitempty"`

	// OldPolicy and OldRelease say how it lags, if it does.
	OldPolicy  string `json:"old_policy,omitempty"`
	OldRelease string `json:"old_release,omitempty"`
}

// Sidecar returns the part of the description that a fleet is compared by.
func (p *Policy) Sidecar(address string) Sidecar {
	s := Sidecar{
		Address: address, Team: p.Team, Hash: p.Hash, BaselineHash: p.BaselineHash, ChangedAt: p.ChangedAt,
		BrokenFiles: len(p.Errors) > 0, Release: p.Release,
	}
	for _, team := range p.Teams {
		s.Teams = append(s.Teams, team.Name)
	}
	return s
}

// Old reports whether the sidecar lags in either way.
func (s *Sidecar) Old() bool { return s.OldPolicy != "" || s.OldRelease != "" }

// Stale fills in OldPolicy and OldRelease. wanted gives the hash that a sidecar with a team should have. If it is nil, the
// newest policy is the one that appeared last, among sidecars that have a team in common; and so for the baseline, among all.
func Stale(fleet []Sidecar, wanted func(team string) (hash string, err error)) {
	var policies, baselines versions
	release := ""
	for i := range fleet {
		s := &fleet[i]
		if s.Hash != "" {
			policies.add(s.Hash, s)
			baselines.add(s.BaselineHash, s)
		}
		if semver.Compare(withV(s.Release), withV(release)) > 0 {
			release = s.Release
		}
	}
	for i := range fleet {
		s := &fleet[i]
		switch {
		case s.Hash == "" && s.Error != "":
			continue
		case s.Hash == "":
			s.OldRelease = "it is too old to tell its release and policy"
			continue
		case s.BrokenFiles:
			s.OldPolicy = "its files do not load, so it keeps an earlier policy"
		case wanted != nil:
			s.OldPolicy = differsFromFiles(s, wanted)
		default:
			s.OldPolicy = differsFromNewest(s, policies, baselines)
		}
		// A build without a version has no place in the order.
		if semver.IsValid(withV(s.Release)) && semver.Compare(withV(s.Release), withV(release)) < 0 {
			s.OldRelease = "others run " + release
		}
	}
}

func withV(release string) string { return "v" + strings.TrimPrefix(release, "v") }

func differsFromFiles(s *Sidecar, wanted func(team string) (string, error)) string {
	switch hash, err := wanted(s.Team); {
	case err != nil:
		return err.Error()
	case hash != s.Hash:
		return "the files give " + hash
	}
	return ""
}

func differsFromNewest(s *Sidecar, policies, baselines versions) string {
	// A new service that lacks the baseline's file is the odd one out, however new its files are.
	if newest := baselines.newest(func(other *Sidecar) bool { return other.BaselineHash != "" }); newest != s.BaselineHash {
		return "others have the baseline " + newest
	}
	shareTeams := func(other *Sidecar) bool {
		inCommon := slices.ContainsFunc(other.Teams, func(team string) bool { return slices.Contains(s.Teams, team) })
		return other.Team == s.Team && other.BaselineHash == s.BaselineHash && (inCommon || len(s.Teams)+len(other.Teams) == 0)
	}
	if newest := policies.newest(shareTeams); newest != s.Hash {
		return "others have " + newest
	}
	return ""
}

// versions has each hash once for each setting of team, with the sidecar that had it first.
type versions []version

type version struct {
	hash  string
	first *Sidecar
}

func (vs *versions) add(hash string, s *Sidecar) {
	i := slices.IndexFunc(*vs, func(v version) bool { return v.hash == hash && (v.first.Team == s.Team || hash == s.BaselineHash) })
	switch {
	case i < 0:
		*vs = append(*vs, version{hash, s})
	case s.ChangedAt.Before((*vs)[i].first.ChangedAt):
		(*vs)[i].first = s
	}
}

// newest is "" if there is none.
func (vs versions) newest(among func(*Sidecar) bool) string {
	peers := slices.DeleteFunc(slices.Clone(vs), func(v version) bool { return !among(v.first) })
	if len(peers) == 0 {
		return ""
	}
	return slices.MaxFunc(peers, func(a, b version) int { return a.first.ChangedAt.Compare(b.first.ChangedAt) }).hash
}

// FleetAudit adds up the audits of several sidecars. Rows that say the same become one. The zero value is ready.
type FleetAudit struct {
	Audit
	Sidecars []Sidecar `json:"sidecars"`

	index map[string]int // of Rows
}

// Add takes one sidecar's audit.
func (f *FleetAudit) Add(address string, audit Audit) {
	if f.index == nil {
		f.index = map[string]int{}
	}
	f.UnlistedBatches += audit.UnlistedBatches
	f.ClusterError = cmp.Or(f.ClusterError, audit.ClusterError)
	for _, row := range audit.Rows {
		key := fmt.Sprintf("%q %q %q %q %q", row.Topic, row.Client, row.Team, row.State, row.Findings)
		i, known := f.index[key]
		if !known {
			i, f.index[key] = len(f.Rows), len(f.Rows)
			f.Rows = append(f.Rows, row)
		} else if sum := f.Rows[i].Seen; sum != nil && row.Seen != nil {
			sum.Batches += row.Seen.Batches
			sum.Records += row.Seen.Records
			sum.Bytes += row.Seen.Bytes
			sum.WithoutID += row.Seen.WithoutID
			sum.Observed = addCounts(sum.Observed, row.Seen.Observed)
		}
		f.Rows[i].Sidecars = append(f.Rows[i].Sidecars, address)
	}
}

// Sort puts the rows in order once all have been added.
func (f *FleetAudit) Sort() {
	for _, row := range f.Rows {
		slices.Sort(row.Sidecars)
	}
	slices.SortStableFunc(f.Rows, func(a, b Row) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Sidecars[0], b.Sidecars[0]))
	})
}

func addCounts(sum, more map[string]int64) map[string]int64 {
	if sum == nil {
		return maps.Clone(more)
	}
	for key, n := range more {
		sum[key] += n
	}
	return sum
}
