package manager

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/internal/store"
)

// The records that an entry of the audit log is about are in notes of their own. Each is committed with the change that it
// tells of, or before the records are shown, so it is there even if the action never ends.
//
//	audited/ENTRY/NUMBER → runs
const auditedPrefix = "audited/"

// auditTrail names the records of one audited action. A nil one, as a dry run has, names none.
type auditTrail struct {
	id     store.EntryID
	notes  int
	topics []string // sorted
}

func auditedRecordsPrefix(id store.EntryID) string { return auditedPrefix + id.String() + "/" }

// name adds the records to the action's entry as part of tx.
func (t *auditTrail) name(tx *store.Tx, runs []store.Run) {
	if t == nil {
		return
	}
	for chunk := range slices.Chunk(runs, stepEntries) {
		t.notes++
		tx.Notes = append(tx.Notes, store.NewRunsNote(fmt.Sprintf("%s%010d", auditedRecordsPrefix(t.id), t.notes), chunk))
	}
}

// maxAuditedTopics bounds the topics that an entry names. A last "…" stands for the others.
const maxAuditedTopics = 100

// nameTopic adds the topic of some of the action's records.
func (t *auditTrail) nameTopic(topic string) {
	if t == nil {
		return
	}
	i, known := slices.BinarySearch(t.topics, topic)
	switch {
	case known || len(t.topics) > maxAuditedTopics:
	case len(t.topics) == maxAuditedTopics:
		t.topics = append(t.topics, "…")
	default:
		t.topics = slices.Insert(t.topics, i, topic)
	}
}

// nameChosen adds a step's chosen records, and their topics.
func (t *auditTrail) nameChosen(tx *store.Tx, step []*selection) {
	t.name(tx, runsOf(step))
	for _, s := range step {
		t.nameTopic(s.Own().Topic)
	}
}

func runOf(id dlq.RecordID) store.Run {
	return store.Run{Source: sourceOf(id), First: id.Ordinal, Count: 1}
}

// appendRuns adds the names of the chosen records to a list.
func (s *selection) appendRuns(runs []store.Run) []store.Run {
	if s.picks == nil {
		return s.AppendRuns(runs, s.Records)
	}
	for _, i := range s.picks {
		runs = store.AppendRun(runs, runOf(recordID(&s.Meta, i)))
	}
	return runs
}

func runsOfIDs(ids []dlq.RecordID) (runs []store.Run) {
	for _, id := range ids {
		runs = store.AppendRun(runs, runOf(id))
	}
	return runs
}

func runsOf(step []*selection) (runs []store.Run) {
	for _, s := range step {
		runs = s.appendRuns(runs)
	}
	return runs
}

func (mgr *Manager) eachAudited(ctx context.Context, id store.EntryID, pageSize int, visit func(dlq.RecordID) error) error {
	return eachNote(ctx, mgr.store, auditedRecordsPrefix(id), "", pageSize, func(note store.Note) error {
		runs, err := store.DecodeRunsNote(note)
		for _, run := range runs {
			for i := int32(0); i < run.Count && err == nil; i++ {
				err = visit(dlq.RecordID{Source: dlq.SourceID(run.Source), Ordinal: run.First + i})
			}
		}
		return err
	})
}

// listRecords gives an entry the first of its records.
func (mgr *Manager) listRecords(ctx context.Context, entry *dlq.AuditEntry) error {
	if entry.ID.IsZero() { // an earlier release wrote it
		return nil
	}
	err := mgr.eachAudited(ctx, store.EntryID(entry.ID), 4, func(id dlq.RecordID) error {
		if len(entry.Records) == dlq.MaxAuditedRecords {
			entry.MoreRecords = true
			return errStop
		}
		entry.Records = append(entry.Records, id)
		return nil
	})
	if entry.MoreRecords {
		return nil
	}
	return err
}

// AuditedRecords writes the IDs of all of an entry's records, one on each line. The error is ErrNoRecord if the log has no such entry.
func (mgr *Manager) AuditedRecords(ctx context.Context, id dlq.SourceID, w io.Writer) error {
	_, found, err := readNote[dlq.AuditEntry](ctx, mgr.store, auditKey(store.EntryID(id)))
	if err != nil {
		return err
	}
	if !found {
		return fmt.Errorf("%w: the audit log has no entry %s", dlq.ErrNoRecord, id)
	}
	out := bufio.NewWriterSize(w, 64<<10)
	err = mgr.eachAudited(ctx, store.EntryID(id), 64, func(id dlq.RecordID) error {
		_, err := out.WriteString(id.String() + "\n")
		return err
	})
	if err != nil {
		return err
	}
	return out.Flush()
}

func (mgr *Manager) expireAuditedRecords(ctx context.Context, now time.Time) error {
	return deleteNotesBelow(ctx, mgr.store, auditedPrefix, auditedPrefix+store.FirstEntryID(now.Add(-auditRetention)).String())
}
