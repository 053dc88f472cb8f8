package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/weirmq/weir/cmd/weir/internal/cli/ui"
	"github.com/weirmq/weir/internal/httpapi"
	"github.com/weirmq/weir/policy"
	"github.com/weirmq/weir/policy/report"
)

const (
	// auditsAtOnce spares the cluster, which each audit asks for its topics.
	auditsAtOnce = 32
	// describeTimeout is for a call that costs a sidecar nothing, and so finds out those that hang.
	describeTimeout = 10 * time.Second
)

// auditFleet asks every sidecar. One that fails has its Error set, and holds up no other. topic may be "".
func auditFleet(ctx context.Context, fleet *httpapi.Fleet, topic string) *report.FleetAudit {
	clients, failed := fleet.Find(ctx)
	all := &report.FleetAudit{Audit: report.Audit{Rows: []report.Row{}}, Sidecars: make([]report.Sidecar, len(clients))}
	var (
		adding sync.Mutex
		asking errgroup.Group
		turns  = make(chan struct{}, auditsAtOnce)
	)
	asking.SetLimit(16 * auditsAtOnce)
	for i, client := range clients {
		asking.Go(func() error {
			var described report.Policy
			var audit report.Audit
			err := getWithin(ctx, describeTimeout, client, report.PolicyPath, nil, &described)
			all.Sidecars[i] = described.Sidecar(client.Address())
			if err == nil {
				turns <- struct{}{}
				defer func() { <-turns }()
				err = getWithin(ctx, getTimeout, client, report.AuditPath, nil, &audit)
			}
			if err != nil {
				all.Sidecars[i].Error = err.Error()
				return nil
			}
			audit.Rows = slices.DeleteFunc(audit.Rows, func(r report.Row) bool { return topic != "" && r.Topic != topic })
			adding.Lock()
			defer adding.Unlock()
			all.Add(client.Address(), audit)
			return nil
		})
	}
	_ = asking.Wait() // each sidecar carries its own error
	for _, lookup := range failed {
		all.Sidecars = append(all.Sidecars, report.Sidecar{Address: lookup.Address, Error: lookup.Err.Error()})
	}
	all.Sort()
	return all
}

// hashesOfFiles returns what report.Stale takes: the hash that these files give a sidecar with a team.
func hashesOfFiles(path string) func(team string) (string, error) {
	loads := map[string]func() (string, error){}
	return func(team string) (string, error) {
		if loads[team] == nil {
			loads[team] = sync.OnceValues(func() (string, error) {
				set, err := loadPolicies(path, policy.Options{Team: team, SkipBroken: true})
				if err != nil {
					first, _, _ := strings.Cut(err.Error(), "\n")
					return "", fmt.Errorf("the files would not load there: %s", first)
				}
				return set.Hash(), nil
			})
		}
		return loads[team]()
	}
}

func printSidecars(w io.Writer, sidecars []report.Sidecar) error {
	table := ui.NewTable(w, "SIDECAR", "TEAM", "POLICY", "BASELINE", "RELEASE", "STATE")
	for _, s := range sidecars {
		var state []string
		for _, part := range [][2]string{{"failed: ", s.Error}, {"old policy: ", s.OldPolicy}, {"old release: ", s.OldRelease}} {
			if part[1] != "" {
				state = append(state, part[0]+part[1])
			}
		}
		table.Row(s.Address, cmp.Or(s.Team, "-"), cmp.Or(s.Hash, "-"), cmp.Or(s.BaselineHash, "-"), cmp.Or(s.Release, "-"),
			cmp.Or(strings.Join(state, "; "), "current"))
	}
	return table.Flush()
}

// describeSidecars keeps a row short. The JSON has every address.
func describeSidecars(addresses []string, fleetSize int) string {
	switch {
	case len(addresses) == fleetSize:
		return "all"
	case len(addresses) > 2:
		return fmt.Sprintf("%s and %d more", addresses[0], len(addresses)-1)
	}
	return strings.Join(addresses, ", ")
}
