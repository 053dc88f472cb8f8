// Package fleet is what the fleet's console knows of its sidecars. It asks them in each caller's name, so that every sidecar
// applies its own roles and masks, and it keeps what one caller was shown from all others.
//
//	fleet.go     who belongs to the fleet
//	sidecar.go   whether one of them responds
//	survey.go    every sidecar's status and store, asked at once and kept for a moment
//	overview.go  a survey as the console shows it
//	policies.go  who runs an old policy or release
//	view.go      the stores of a survey behind a dlq.Client
//	member.go    one store of such a view
//	counts.go    which records an operator was shown before a replay or a purge
//	failures.go  names the sidecars that a result lacks
package fleet

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/weirmq/weir/internal/httpapi"
)

const lookupEvery = 5 * time.Second

// Options are a Fleet's parts. All are required.
type Options struct {
	Addresses *httpapi.Fleet
	// Timeout is how long a sidecar has to show that it is there.
	Timeout time.Duration
	Logger  *slog.Logger
}

// Caller is who the sidecars are asked for.
type Caller struct {
	Token string
	// Claimed is the name for the sidecars' audit logs, beside any that Token proves.
	Claimed  string
	ReadOnly bool
}

// Fleet follows the sidecars as they come and go. It is safe for concurrent use.
type Fleet struct {
	options Options
	ctx     context.Context // ends at Close
	cancel  context.CancelFunc
	running sync.WaitGroup
	surveys surveys
	counts  counts
	// policyReads has an item for each policy that is being read.
	policyReads chan struct{}

	mu       sync.Mutex
	sidecars []*sidecar // never changed in place
	unknown  []httpapi.LookupError
}

// Start returns after the first lookup, whatever that has found.
func Start(options Options) *Fleet {
	f := &Fleet{options: options, policyReads: make(chan struct{}, maxPolicyReads)}
	f.ctx, f.cancel = context.WithCancel(context.Background())
	f.lookUp()
	f.running.Go(func() {
		for sleep(f.ctx, lookupEvery) {
			f.lookUp()
		}
	})
	return f
}

// Close ends the lookups and probes.
func (f *Fleet) Close() {
	f.cancel()
	f.running.Wait()
	f.options.Addresses.Close()
}

func (f *Fleet) lookUp() {
	clients, unknown := f.options.Addresses.Find(f.ctx)
	f.mu.Lock()
	defer f.mu.Unlock()
	former := map[*httpapi.Client]*sidecar{}
	for _, s := range f.sidecars {
		former[s.api] = s
	}
	f.sidecars, f.unknown = nil, unknown
	for _, client := range clients {
		s := former[client]
		if s == nil {
			s = f.follow(client)
		}
		delete(former, client)
		f.sidecars = append(f.sidecars, s)
	}
	for _, gone := range former {
		gone.forget()
	}
}

func (f *Fleet) follow(client *httpapi.Client) *sidecar {
	ctx, forget := context.WithCancel(f.ctx)
	s := &sidecar{api: client, timeout: f.options.Timeout, log: f.options.Logger, forget: forget}
	f.running.Go(func() { s.keepProbing(ctx) })
	return s
}

func (f *Fleet) members() ([]*sidecar, []httpapi.LookupError) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.sidecars, f.unknown
}

// Sidecar returns the caller's client for an address, or nil if the fleet has no such sidecar.
func (f *Fleet) Sidecar(address string, caller Caller) *httpapi.Client {
	sidecars, _ := f.members()
	if i := slices.IndexFunc(sidecars, func(s *sidecar) bool { return s.api.Address() == address }); i >= 0 {
		return sidecars[i].as(caller)
	}
	return nil
}

// sleep reports whether ctx is still alive.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
