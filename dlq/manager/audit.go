package manager

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/dlq/internal/input"
	"github.com/weirmq/weir/internal/store"
)

const (
	auditPrefix    = "audit/"
	auditRetention = 90 * 24 * time.Hour
	maxAuditedIDs  = 100
)

// Actor is who acts, as the audit log has it.
type Actor struct {
	// Description says how and from where they called.
	Description string
	// User is a name that a token proves. Claimed is one that the caller has only given.
	User, Claimed string
}

func (a Actor) String() string {
	text := a.Description
	if a.User != "" {
		text = a.User + ", " + text
	}
	if a.Claimed != "" {
		text += ", says " + a.Claimed + " (unverified)"
	}
	return text
}

type actorKey struct{}

// WithActor names, for the audit log, who acts through the returned context.
func WithActor(ctx context.Context, actor Actor) context.Context {
	return context.WithValue(ctx, actorKey{}, actor)
}

// auditKey sorts the newest first.
func auditKey(id store.EntryID) string {
	for i := range id {
		id[i] = ^id[i]
	}
	return auditPrefix + hex.EncodeToString(id[:])
}

func (mgr *Manager) newAuditEntry(ctx context.Context, action string, request url.Values) (dlq.AuditEntry, *auditTrail) {
	if ids := request["id"]; len(ids) > maxAuditedIDs {
		request["id"] = append(ids[:maxAuditedIDs], fmt.Sprintf("and %d more", len(ids)-maxAuditedIDs))
	}
	request.Del("through")
	hashKey(request)
	dropValues(request)
	actor, _ := ctx.Value(actorKey{}).(Actor)
	actor = cmp.Or(actor, mgr.actor)
	id := store.NewEntryID(time.Now())
	return dlq.AuditEntry{
		ID: dlq.SourceID(id), Time: id.Time().UTC(), Action: action, Request: request, Actor: actor.String(), User: actor.User, Claimed: actor.Claimed,
	}, &auditTrail{id: id}
}

// saveAuditEntry commits an entry along with tx.
func (mgr *Manager) saveAuditEntry(ctx context.Context, entry *dlq.AuditEntry, tx store.Tx) error {
	note, err := store.NewNote(auditKey(store.EntryID(entry.ID)), entry)
	if err != nil {
		return err
	}
	tx.Notes = append(tx.Notes, note)
	return mgr.store.Commit(ctx, &tx)
}

// Audited runs an action that is about no records only once the log has it, and adds the outcome afterwards.
func (mgr *Manager) Audited(ctx context.Context, action string, request url.Values, run func() (outcome string, err error)) error {
	return mgr.audited(ctx, action, request, func(*auditTrail) (string, error) { return run() })
}

// audited is Audited for an action that names its records.
func (mgr *Manager) audited(ctx context.Context, action string, request url.Values, run func(*auditTrail) (outcome string, err error)) error {
	entry, trail := mgr.newAuditEntry(ctx, action, request)
	if err := mgr.saveAuditEntry(ctx, &entry, store.Tx{}); err != nil {
		return fmt.Errorf("cannot write the audit log, so nothing was done: %w", err)
	}
	outcome, err := run(trail)
	entry.Outcome, entry.Topics = outcome, trail.topics
	if errors.Is(err, context.Canceled) {
		entry.Error = "interrupted"
	} else if action == "import" && errors.Is(err, dlq.ErrBadRequest) {
		entry.Error = "the file was refused" // the error quotes its lines
	} else if action == "mend" && errors.Is(err, dlq.ErrBadRequest) {
		entry.Error = "the change was refused" // likewise
	} else if err != nil {
		entry.Error = fmt.Sprintf("%.1000s", err)
	}
	log := mgr.log
	if layer, ok := mgr.store.(encryptingStore); request.Has(keyHashName) && (!ok || !layer.Encrypts()) {
		log = log.With(keyHashName, request.Get(keyHashName))
	}
	log.Info("audit", "action", action, "actor", entry.Actor, "outcome", outcome, "failed", err != nil)
	ending, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	if err := mgr.saveAuditEntry(ending, &entry, store.Tx{}); err != nil {
		mgr.log.Warn("cannot add an outcome to the audit log", "action", action, "error", err)
	}
	return err
}

// Audit returns the newest entries of the audit log that are older than before, if that is set.
func (mgr *Manager) Audit(ctx context.Context, before time.Time, limit int) ([]dlq.AuditEntry, error) {
	if limit < 1 || limit > dlq.MaxPageSize {
		return nil, input.BadRequest("limit must be from 1 to %d", dlq.MaxPageSize)
	}
	after := ""
	if !before.IsZero() {
		after = auditKey(store.FirstEntryID(before))
	}
	notes, err := mgr.store.Notes(ctx, auditPrefix, after, limit)
	entries := make([]dlq.AuditEntry, len(notes))
	for i, note := range notes {
		entries[i], err = store.DecodeNote[dlq.AuditEntry](note)
		if err != nil {
			return nil, err
		}
		if err := mgr.listRecords(ctx, &entries[i]); err != nil {
			return nil, err
		}
		hashKey(entries[i].Request)
		if readerOf(ctx) != nil {
			maskRequest(entries[i].Request)
		}
	}
	return entries, err
}

// keyHashName stands for "key" in an audited request. A key is a user's data, and the log outlives its records.
const keyHashName = "key_sha256"

// hashKey replaces a request's key with its hash. It reports whether it had a key.
func hashKey(request url.Values) bool {
	if !request.Has("key") {
		return false
	}
	sum := sha256.Sum256([]byte(request.Get("key")))
	request.Set(keyHashName, hex.EncodeToString(sum[:]))
	request.Del("key")
	return true
}

// dropValues leaves only the names of the headers and fields that a request filters by. A hash would not hide their
// values: card numbers are few enough to be tried one by one.
func dropValues(request url.Values) {
	for _, parameter := range []string{"header", "where"} {
		for _, term := range request[parameter] {
			name, _, _ := strings.Cut(term, "=")
			request.Add(parameter+"_name", name)
		}
		request.Del(parameter)
	}
}

// hashAuditedKeys rewrites the entries in which an earlier release stored a key itself.
func (mgr *Manager) hashAuditedKeys(ctx context.Context) error {
	for after := ""; ; {
		notes, err := mgr.store.Notes(ctx, auditPrefix, after, dlq.MaxPageSize)
		if err != nil || len(notes) == 0 {
			return err
		}
		after = notes[len(notes)-1].Key
		var tx store.Tx
		for _, note := range notes {
			entry, err := store.DecodeNote[dlq.AuditEntry](note)
			if err == nil && hashKey(entry.Request) {
				note, err = store.NewNote(note.Key, entry)
				tx.Notes = append(tx.Notes, note)
			}
			if err != nil {
				return err
			}
		}
		if len(tx.Notes) > 0 {
			if err := mgr.store.Commit(ctx, &tx); err != nil {
				return err
			}
		}
	}
}
