package fleet

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/weirmq/weir/dlq"
)

// Overview is the whole fleet. Records are counted in Stores, each of which stands once, however many sidecars share it.
type Overview struct {
	Time     time.Time `json:"time"`
	Sidecars []Sidecar `json:"sidecars"`
	Stores   []Store   `json:"stores"`
	// DeadLetters are by team and topic, the most first.
	DeadLetters []DeadLetters `json:"dead_letters"`
	// Lookups are the dns: addresses that cannot be looked up, or stand for nobody.
	Lookups []Missing `json:"lookups,omitempty"`
}

// Sidecar has only its names and Error if it gave no status.
type Sidecar struct {
	Name        string    `json:"name"`
	Service     string    `json:"service"`
	Host        string    `json:"host,omitempty"`
	Address     string    `json:"address"`
	Error       string    `json:"error,omitempty"`
	Refused     bool      `json:"refused,omitempty"` // Error is about the token
	SilentSince time.Time `json:"silent_since,omitzero"`

	Store          string `json:"store,omitempty"`
	StoreError     string `json:"store_error,omitempty"`
	CustodyRefused string `json:"custody_refused,omitempty"`
	// Obstacle is why an outbox is not delivered, or else why a breaker is open.
	Obstacle string `json:"obstacle,omitempty"`
	Dropped  int64  `json:"dropped,omitempty"` // records, since its start

	Cluster      string `json:"cluster,omitempty"`
	Active       string `json:"active,omitempty"` // primary or standby, if it has both
	ClusterError string `json:"cluster_error,omitempty"`

	Release     string `json:"release,omitempty"`
	Commit      string `json:"commit,omitempty"`
	PolicyTeam  string `json:"policy_team,omitempty"`
	PolicyHash  string `json:"policy_hash,omitempty"`
	PolicyError string `json:"policy_error,omitempty"` // why its files do not load
	// OldPolicy and OldRelease say how it lags, if it does. Compared is false for a moment after its policy has changed.
	Compared   bool   `json:"compared,omitempty"`
	OldPolicy  string `json:"old_policy,omitempty"`
	OldRelease string `json:"old_release,omitempty"`
}

// Store is an embedded store, or a Redis namespace.
type Store struct {
	ID            string `json:"id"`
	Service       string `json:"service"` // of one of its sidecars
	UsedBytes     int64  `json:"used_bytes"`
	LimitBytes    int64  `json:"limit_bytes"`
	FullInSeconds *int64 `json:"full_in_seconds,omitempty"`
	Spooled       int64  `json:"spooled"`
	DeadLetters   int64  `json:"dead_letters"`
}

// DeadLetters counts those of one team and topic.
type DeadLetters struct {
	Team    string `json:"team"`
	Topic   string `json:"topic"`
	Records int64  `json:"records"`
	InDoubt int64  `json:"in_doubt"`
}

// Missing is a sidecar whose part a result lacks.
type Missing struct {
	Sidecar string `json:"sidecar"`
	Error   string `json:"error"`
}

// Access is what the sidecars make of a caller.
type Access struct {
	// Operator says that some sidecar grants that role.
	Operator bool
	// Accepted and Refused count the sidecars by what they say of the token.
	Accepted, Refused int
}

// Access asks the sidecars, unless they were just asked.
func (f *Fleet) Access(ctx context.Context, caller Caller) (access Access, err error) {
	s, err := f.survey(ctx, caller)
	if err != nil {
		return access, err
	}
	for _, r := range s.reports {
		if r.err == nil {
			access.Accepted++
			access.Operator = access.Operator || r.status.Role == "operator"
		} else if errors.Is(r.err, errRefused) {
			access.Refused++
		}
	}
	return access, nil
}

// Overview asks the sidecars, unless they were just asked.
func (f *Fleet) Overview(ctx context.Context, caller Caller) (Overview, error) {
	s, err := f.survey(ctx, caller)
	if err != nil {
		return Overview{}, err
	}
	return s.overview(), nil
}

func (s *survey) overview() Overview {
	o := Overview{Time: s.began.UTC(), Sidecars: []Sidecar{}, Stores: []Store{}}
	var rows []dlq.StatsRow
	for _, r := range s.reports {
		o.Sidecars = append(o.Sidecars, r.shown())
		if r.stats == nil {
			continue
		}
		o.Stores = append(o.Stores, Store{
			ID: r.store.ID, Service: r.serviceName(), UsedBytes: r.store.UsedBytes, LimitBytes: r.store.LimitBytes, FullInSeconds: r.store.FullInSeconds,
			Spooled: r.stats.Total.InOutbox, DeadLetters: dead(r.stats.Total),
		})
		for _, row := range r.stats.Rows {
			row.Reason = ""
			rows = append(rows, row)
		}
	}
	markOld(o.Sidecars, s.reports)
	slices.SortFunc(o.Sidecars, func(a, b Sidecar) int { return cmp.Compare(a.Name, b.Name) })
	o.DeadLetters = byTeamAndTopic(rows)
	for _, lookup := range s.unknown {
		o.Lookups = append(o.Lookups, Missing{lookup.Address, lookup.Err.Error()})
	}
	return o
}

func dead(row dlq.StatsRow) int64 { return row.Records - row.InOutbox - row.Delayed }

func byTeamAndTopic(rows []dlq.StatsRow) []DeadLetters {
	letters := []DeadLetters{}
	for _, row := range dlq.SumRows(rows).Rows {
		if dead(row) > 0 {
			letters = append(letters, DeadLetters{Team: row.Team, Topic: row.Topic, Records: dead(row), InDoubt: row.InDoubt})
		}
	}
	slices.SortStableFunc(letters, func(a, b DeadLetters) int { return cmp.Compare(b.Records, a.Records) })
	return letters
}

func (r *report) shown() Sidecar {
	s := Sidecar{Name: r.name, Service: r.serviceName(), Host: r.host, Address: r.sidecar.api.Address()}
	if r.silence != nil {
		s.SilentSince = r.silentSince
	}
	if r.err != nil {
		s.Error, s.Refused = r.err.Error(), errors.Is(r.err, errRefused)
		return s
	}
	s.Store, s.CustodyRefused = r.store.ID, r.status.CustodyRefused
	if r.storeErr != nil {
		s.StoreError = r.storeErr.Error()
	}
	for _, outbox := range r.store.Outboxes {
		s.Obstacle = cmp.Or(s.Obstacle, outbox.Obstacle)
	}
	for _, breaker := range r.status.Breakers {
		s.Obstacle = cmp.Or(s.Obstacle, breaker.Error)
	}
	for _, dropped := range r.status.Dropped {
		s.Dropped += dropped.Records
	}
	s.Cluster, s.Active, s.ClusterError = r.status.Cluster.ID, r.status.Active, r.status.Cluster.Error
	s.Release, s.Commit, s.PolicyTeam, s.PolicyHash = r.status.Release, r.status.Commit, r.status.PolicyTeam, r.status.PolicyHash
	if errs := r.status.Policy.Errors; len(errs) > 0 {
		s.PolicyError = errs[0]
	}
	return s
}
