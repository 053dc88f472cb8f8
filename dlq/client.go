package dlq

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/weirmq/weir/dlq/internal/input"
	"github.com/weirmq/weir/internal/httpapi"
)

// ClientOptions say which sidecars a Client works on, and how it authenticates.
type ClientOptions struct {
	// Addresses are those of the sidecars' admin APIs: host:port, or an http or https URL.
	Addresses []string
	// Token is the sidecars' read token or operator token, if they have any.
	Token string
	// TLS, if set, makes an address without a scheme mean https. Without a ServerName, each address's host is verified.
	TLS *tls.Config
	// User is shown in the audit log, as the caller's own claim.
	User string
}

// Client works on the stores of a fleet of sidecars as if they were one. It is safe for concurrent use.
//
// Each call first finds out which sidecars respond and which of them share a store, so that no record counts twice.
// A sidecar that fails does not stop the others: the call then returns what they gave, with a [*PartialError].
type Client struct {
	sidecars []sidecar
	close    func()
}

type sidecar struct {
	Backend
	name string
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
	var sidecars []sidecar
	var apis []*httpapi.Client
	for _, address := range options.Addresses {
		address = strings.TrimSpace(address)
		api, err := httpapi.NewClient(address, httpapi.ClientOptions{Token: options.Token, User: options.User, TLS: options.TLS})
		if err != nil {
			return nil, err
		}
		apis = append(apis, api)
		sidecars = append(sidecars, sidecar{remote{api}, address})
	}
	closeAll := func() {
		for _, api := range apis {
			api.Close()
		}
	}
	return &Client{sidecars: sidecars, close: closeAll}, nil
}

// NewLocalClient returns a client of a store that this process has opened. Errors call it by name.
func NewLocalClient(name string, backend Backend, closeStore func()) *Client {
	return &Client{sidecars: []sidecar{{backend, name}}, close: closeStore}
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
	for _, m := range fl.stores {
		record, err := m.Show(ctx, id)
		if err == nil {
			record.Sidecar = fl.label(m)
			return record, fl.err()
		}
		if !errors.Is(err, ErrNoRecord) {
			m.err = err
		}
	}
	if !fl.whole() {
		return Record{}, fl.abort(fmt.Errorf("there is no record %s on the sidecars that respond", id))
	}
	return Record{}, fmt.Errorf("%w: %s was delivered or purged, or another sidecar has it", ErrNoRecord, id)
}

// Audit returns the newest entries of the stores' audit logs, newest first.
func (c *Client) Audit(ctx context.Context, limit int) ([]AuditEntry, error) {
	if limit < 1 {
		return nil, input.BadRequest("the limit must be at least 1")
	}
	fl, err := c.connect(ctx)
	if err != nil {
		return nil, err
	}
	var entries []AuditEntry
	for _, m := range fl.stores {
		var own []AuditEntry
		own, m.err = readAudit(ctx, m, limit)
		for _, entry := range own {
			entry.Sidecar = fl.label(m)
			entries = append(entries, entry)
		}
	}
	slices.SortStableFunc(entries, func(a, b AuditEntry) int { return b.Time.Compare(a.Time) })
	return entries[:min(len(entries), limit)], fl.err()
}

func readAudit(ctx context.Context, from Backend, limit int) (entries []AuditEntry, err error) {
	var before time.Time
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
