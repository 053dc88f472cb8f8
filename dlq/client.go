package dlq

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/weirmq/weir/dlq/internal/input"
	"github.com/weirmq/weir/internal/httpapi"
)

// ClientOptions say which sidecars a Client works on, and how it authenticates.
type ClientOptions struct {
	// Addresses are those of the sidecars' admin APIs: host:port, an http or https URL, or dns:NAME:PORT for
	// all addresses that NAME has at each call.
	Addresses []string
	// Token is the sidecars' read token or operator token, if they have any.
	Token string
	// TLS, if set, makes an address without a scheme mean https. Without a ServerName, each address's host or NAME is verified.
	TLS *tls.Config
	// User is shown in the audit log, as the caller's own claim.
	User string
}

// Client works on the stores of a fleet of sidecars as if they were one. It is safe for concurrent use.
//
// Each call first finds out which sidecars respond and which of them share a store, so that no record counts twice.
// A sidecar that fails does not stop the others: the call then returns what they gave, with a [*PartialError].
type Client struct {
	find  func(context.Context) ([]Sidecar, []*SidecarError)
	close func()
}

// Sidecar is one of a Client's sidecars. Results and errors call it by Name.
type Sidecar struct {
	Backend
	Name string
}

// Backend is one sidecar's store: through its admin API, or in this process.
type Backend interface {
	Info(ctx context.Context) (StoreInfo, error)
	Stats(ctx context.Context, f Filter) (Stats, error)
	List(ctx context.Context, f Filter, after RecordID, limit int) (Page, error)
	Show(ctx context.Context, id RecordID) (Record, error)
	Audit(ctx context.Context, before time.Time, limit int) ([]AuditEntry, error)
	AuditedRecords(ctx context.Context, id SourceID, w io.Writer) error
	Verify(ctx context.Context, f Filter, found func(Finding) error) (Verification, error)
	Export(ctx context.Context, f Filter, w io.Writer) error
	Import(ctx context.Context, file io.Reader, dryRun bool) (ImportResult, error)
	ImportTopic(ctx context.Context, options TopicImportOptions) (TopicImportResult, error)
	Replay(ctx context.Context, f Filter, options ReplayOptions, watch func(Progress)) (Progress, error)
	Purge(ctx context.Context, f Filter, options PurgeOptions, watch func(Progress)) (Progress, error)
}

// NewClient returns a client of running sidecars. It connects at the first call.
func NewClient(options ClientOptions) (*Client, error) {
	if len(options.Addresses) == 0 {
		return nil, errors.New("a client needs the admin address of at least one sidecar")
	}
	named, err := httpapi.NewFleet(options.Addresses, httpapi.ClientOptions{Token: options.Token, User: options.User, TLS: httpapi.FixedTLS(options.TLS)})
	if err != nil {
		return nil, err
	}
	find := func(ctx context.Context) (sidecars []Sidecar, unknown []*SidecarError) {
		apis, failed := named.Find(ctx)
		for _, api := range apis {
			sidecars = append(sidecars, Sidecar{NewRemote(api), api.Address()})
		}
		for _, lookup := range failed {
			unknown = append(unknown, &SidecarError{lookup.Address, lookup.Err})
		}
		return sidecars, unknown
	}
	return &Client{find: find, close: named.Close}, nil
}

// NewRemote returns the Backend behind a client that one of Weir's own commands has made.
func NewRemote(api *httpapi.Client) Backend { return remote{api} }

// NewClientOf returns a client of sidecars that the caller has found. Each call reports those of unknown as failed.
func NewClientOf(sidecars []Sidecar, unknown []*SidecarError) *Client {
	return &Client{find: func(context.Context) ([]Sidecar, []*SidecarError) { return sidecars, unknown }, close: func() {}}
}

// NewLocalClient returns a client of a store that this process has opened. Errors call it by name.
func NewLocalClient(name string, backend Backend, closeStore func()) *Client {
	client := NewClientOf([]Sidecar{{backend, name}}, nil)
	client.close = closeStore
	return client
}

// Close releases the client's connections, or its store.
func (c *Client) Close() { c.close() }

// Stats sums up the chosen records.
func (c *Client) Stats(ctx context.Context, f Filter) (Stats, error) {
	fl, err := c.connect(ctx)
	if err != nil {
		return Stats{}, err
	}
	stats := fl.stats(ctx, f)
	return stats, fl.err()
}

// Show returns one record, in whatever state. The error is ErrNoRecord only if every sidecar says that it has none.
func (c *Client) Show(ctx context.Context, id RecordID) (Record, error) {
	fl, err := c.connect(ctx)
	if err != nil {
		return Record{}, err
	}
	found := gather(fl.stores, func(m *member) (*Record, error) {
		record, err := m.Show(ctx, id)
		if errors.Is(err, ErrNoRecord) {
			return nil, nil
		}
		record.Sidecar = fl.label(m)
		return &record, err
	})
	for i, record := range found {
		if record != nil && fl.stores[i].err == nil {
			return *record, fl.err()
		}
	}
	if !fl.whole() {
		return Record{}, fl.abort(fmt.Errorf("there is no record %s on the sidecars that respond", id))
	}
	return Record{}, fmt.Errorf("%w: %s was delivered or purged, or another sidecar has it", ErrNoRecord, id)
}

// Audit returns the newest entries of the stores' audit logs, newest first.
func (c *Client) Audit(ctx context.Context, limit int) ([]AuditEntry, error) {
	return c.AuditBefore(ctx, time.Time{}, limit)
}

// AuditBefore is Audit for the entries that are older than before, unless that is zero.
func (c *Client) AuditBefore(ctx context.Context, before time.Time, limit int) ([]AuditEntry, error) {
	if limit < 1 {
		return nil, input.BadRequest("the limit must be at least 1")
	}
	fl, err := c.connect(ctx)
	if err != nil {
		return nil, err
	}
	var entries []AuditEntry
	logs := gather(fl.stores, func(m *member) ([]AuditEntry, error) { return readAudit(ctx, m, before, limit) })
	for i, own := range logs {
		for _, entry := range own {
			entry.Sidecar = fl.label(fl.stores[i])
			entries = append(entries, entry)
		}
	}
	slices.SortStableFunc(entries, func(a, b AuditEntry) int { return b.Time.Compare(a.Time) })
	return entries[:min(len(entries), limit)], fl.err()
}

func readAudit(ctx context.Context, from Backend, before time.Time, limit int) (entries []AuditEntry, err error) {
	for len(entries) < limit {
		page, err := from.Audit(ctx, before, min(limit-len(entries), MaxPageSize))
		entries = append(entries, page...)
		if err != nil || len(page) < MaxPageSize {
			return entries, err
		}
		before = page[len(page)-1].Time
	}
	return entries, nil
}

// AuditedRecords writes the IDs of all records that an entry of the audit log is about, one on each line.
func (c *Client) AuditedRecords(ctx context.Context, id SourceID, w io.Writer) error {
	fl, err := c.connect(ctx)
	if err != nil {
		return err
	}
	for _, m := range fl.stores {
		if err := m.AuditedRecords(ctx, id, w); !errors.Is(err, ErrNoRecord) {
			m.err = err
			return fl.abort(nil)
		}
	}
	return fl.abort(fmt.Errorf("the audit log has no entry %s", id))
}

// Export writes the chosen records as JSON Lines, store after store. It stops at a sidecar that fails midway, since
// the last line may be torn. After a [*PartialError], w has whole lines, but none of the sidecars that the error names.
func (c *Client) Export(ctx context.Context, f Filter, w io.Writer) error {
	fl, err := c.connect(ctx)
	if err != nil {
		return err
	}
	for _, m := range fl.stores {
		m.err = m.Export(ctx, f, w)
		if m.err != nil {
			return fl.abort(nil)
		}
	}
	return fl.err()
}
