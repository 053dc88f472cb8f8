package fleet

import (
	"context"
	"time"

	policies "github.com/weirmq/weir/policy/report"
)

const (
	// maxPolicyReads bounds the policies that are read at once, since a company's may be large.
	maxPolicyReads = 4
	policyTimeout  = 10 * time.Second
)

// policyVersion changes whenever a sidecar's description of its policy may have.
type policyVersion struct {
	started int64
	hash    string
}

// describedPolicy is what a comparison needs beyond the status.
type describedPolicy struct {
	version   policyVersion
	ChangedAt time.Time `json:"changed_at"`
	Teams     []struct {
		Name string `json:"name"`
	} `json:"teams"`
}

func (r *report) policyVersion() policyVersion {
	return policyVersion{r.status.Started.UnixNano(), r.status.PolicyHash}
}

func (r *report) policyKnown() bool { return r.policy != nil && r.policy.version == r.policyVersion() }

// readPolicies reads those that a survey has found changed, for a later survey. No page waits for it.
func (f *Fleet) readPolicies(s *survey, caller Caller) {
	for _, r := range s.reports {
		if r.err != nil || r.status.PolicyHash == "" || r.policyKnown() || !r.sidecar.readingPolicy.CompareAndSwap(false, true) {
			continue
		}
		go func() {
			defer r.sidecar.readingPolicy.Store(false)
			f.policyReads <- struct{}{}
			defer func() { <-f.policyReads }()
			ctx, cancel := context.WithTimeout(f.ctx, policyTimeout)
			defer cancel()
			described := &describedPolicy{version: r.policyVersion()}
			if r.sidecar.as(caller).Get(ctx, policies.PolicyPath, nil, described) == nil { // or else the next survey tries again
				r.sidecar.setPolicy(described)
			}
		}()
	}
}

// markOld judges as weir policy audit does. shown and reports are in one order.
func markOld(shown []Sidecar, reports []*report) {
	var compared []policies.Sidecar
	var places []int
	for i, r := range reports {
		if r.err != nil || r.status.PolicyHash != "" && !r.policyKnown() {
			continue
		}
		one := policies.Sidecar{Team: r.status.PolicyTeam, Hash: r.status.PolicyHash, BaselineHash: r.status.BaselineHash, Release: r.status.Release}
		if r.policyKnown() {
			one.ChangedAt = r.policy.ChangedAt
			for _, team := range r.policy.Teams {
				one.Teams = append(one.Teams, team.Name)
			}
		}
		compared, places = append(compared, one), append(places, i)
	}
	policies.Stale(compared, nil)
	for i, one := range compared {
		s := &shown[places[i]]
		s.Compared, s.OldPolicy, s.OldRelease = true, one.OldPolicy, one.OldRelease
	}
}
