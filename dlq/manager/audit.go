package manager

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"net/url"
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

type actorKey struct{}

// WithActor names, for the audit log, who acts through the returned context.
func WithActor(ctx context.Context, actor string) context.Context {
	return context.WithValue(ctx, actorKey{}, actor)
}

// auditKey sorts the newest first.
func auditKey(id store.EntryID) string {
	for i := range id {
		id[i] = ^id[i]
	}
	return auditPrefix + hex.EncodeToString(id[:])
}

// audited runs an action only once the log has it, and adds the outcome afterwards.
func (mgr *Manager) audited(ctx context.Context, action string, request url.Values, run func() (outcome string, err error)) error {
	if ids := request["id"]; len(ids) > maxAuditedIDs {
		request["id"] = append(ids[:maxAuditedIDs], fmt.Sprintf("and %d more", len(ids)-maxAuditedIDs))
	}
	request.Del("through")
	hashKey(request)
	entry := dlq.AuditEntry{Time: time.Now().UTC(), Action: action, Request: request}
	actor, _ := ctx.Value(actorKey{}).(string)
	entry.Actor = cmp.Or(actor, mgr.actor)
	key := auditKey(store.NewEntryID(entry.Time))
	record := func(ctx context.Context) error {
		note, err := store.NewNote(key, entry)
		if err != nil {
			return err
		}
		return mgr.store.Commit(ctx, &store.Tx{Notes: []store.Note{note}})
	}
	if err := record(ctx); err != nil {
		return fmt.Errorf("cannot write the audit log, so nothing was done: %w", err)
	}
	outcome, err := run()
	entry.Outcome = outcome
	if errors.Is(err, context.Canceled) {
		entry.Error = "interrupted"
	} else if action == "import" && errors.Is(err, dlq.ErrBadRequest) {
		entry.Error = "the file was refused" // the error quotes its lines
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
	if err := record(ending); err != nil {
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
		hashKey(entries[i].Request)
		if readerOf(ctx) != nil {
			maskRequest(entries[i].Request)
		}
	}
	return entries, err
}

// keyHashName stands for "key" in an audited request. A key is a user's data, and the log outlives its records.
const keyHashName = "key_sha256"

// hashKey replaces a request's key with its hash, and reports whether it had one.
func hashKey(request url.Values) bool {
	if !request.Has("key") {
		return false
	}
	sum := sha256.Sum256([]byte(request.Get("key")))
	request.Set(keyHashName, hex.EncodeToString(sum[:]))
	request.Del("key")
	return true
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
