package manager

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"regexp"
	"slices"
	"time"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/internal/store"
)

// lacksKey matches a rule's and a broker's errors for a record without a key.
var lacksKey = regexp.MustCompile(`has no key|without (a )?key`)

// setAside keeps a line whose record is not in the store until the whole file has been read.
func (im *importer) setAside(line importLine) {
	if err := cmp.Or(line.checkComplete(), im.encodeEdits(&line)); err != nil {
		im.faults = append(im.faults, lineFault{line.number, err})
		return
	}
	record, named := line.wireRecord(), line.ID != (dlq.RecordID{})
	size := record.Size() + len(line.Batch)
	if named {
		// A record that was on its way, or had arrived, when it was exported may well be in its topic.
		line.InDoubt = line.InDoubt || line.State != "" && line.State != dlq.StateDead
	} else {
		im.file.add(&line, size)
	}
	size += versionBytes(line.Earlier) + len(line.Error) + len(line.Undecodable) + len(line.Client) + len(line.Group)
	line.given = nil
	waiting := waitingLine{number: line.number, id: line.ID}
	if !im.dryRun {
		waiting.contents = &line
		im.waitingBytes += int64(size + store.EntryOverhead)
	}
	if named {
		im.absent = append(im.absent, waiting)
	} else {
		im.unnamed = append(im.unnamed, waiting)
	}
}

// addAbsent makes dead letters of the lines that were set aside, but for those that the store has had already.
func (im *importer) addAbsent(ctx context.Context) error {
	if err := im.file.name(ctx, im.manager.store, im.unnamed, im.now); err != nil {
		return err
	}
	stored, err := im.storedAmong(ctx, idsOf(im.unnamed))
	if err != nil {
		return err
	}
	lines := slices.Concat(im.absent, im.unnamed)
	im.absent, im.unnamed = nil, nil
	slices.SortFunc(lines, func(a, b waitingLine) int { return cmp.Compare(a.number, b.number) })
	replayed, err := im.replayedAmong(ctx, idsOf(lines))
	if err != nil {
		return err
	}
	for i := range lines {
		switch line := &lines[i]; {
		case stored[line.id]:
			im.result.Unchanged++
		case replayed.has(line.id):
			im.result.Unchanged++
			im.result.Replayed++
		default:
			im.add(line)
		}
		lines[i] = waitingLine{}
	}
	return nil
}

func idsOf(lines []waitingLine) []dlq.RecordID {
	ids := make([]dlq.RecordID, len(lines))
	for i := range lines {
		ids[i] = lines[i].id
	}
	return ids
}

func (im *importer) storedAmong(ctx context.Context, ids []dlq.RecordID) (map[dlq.RecordID]bool, error) {
	if len(ids) == 0 {
		return nil, nil
	}
	return im.manager.chosenIDs(ctx, dlq.Filter{IDs: ids, States: dlq.States()})
}

func (im *importer) replayedAmong(ctx context.Context, ids []dlq.RecordID) (recordSet, error) {
	if len(ids) == 0 {
		return nil, nil
	}
	wanted := map[string]bool{}
	for _, id := range ids {
		wanted[id.Source.String()] = true
	}
	isWanted := func(source string) bool { return wanted[source] }
	return replayedLedger.read(ctx, im.manager.store, sourceOf(slices.MinFunc(ids, dlq.RecordID.Compare)).Time(), isWanted, nil)
}

func (im *importer) add(waiting *waitingLine) {
	im.result.Added++
	if runs := im.result.NewLines; len(runs) > 0 && runs[len(runs)-1][1] == waiting.number-1 {
		runs[len(runs)-1][1] = waiting.number
	} else {
		im.result.NewLines = append(runs, [2]int{waiting.number, waiting.number})
	}
	if im.dryRun {
		return
	}
	line := waiting.contents
	line.ID = waiting.id
	if !line.hasTimestamp {
		line.Timestamp = im.now.UnixMilli()
	}
	pastLedger := im.now.Sub(sourceOf(line.ID).Time()) > replayedLedger.retention
	line.InDoubt = line.InDoubt || pastLedger
	line.Rekeyed = line.Rekeyed || line.Key != nil && lacksKey.MatchString(line.Error)
	line.Reason, line.SentToPartition = cmp.Or(line.Reason, string(store.ReasonImported)), nil
	im.keep(line)
	im.unknown = append(im.unknown, line.ID)
}

const (
	// lastImportKey has a token that every import which adds records replaces, and takes a lease on. Of the
	// imports that have read one token, through whichever sidecar, only one can therefore commit.
	lastImportKey   = "last-import"
	importLeaseLife = time.Hour
)

// commit adds records only if they are still absent. No revision guards that, and a rival import may have added them.
func (im *importer) commit(ctx context.Context, tx *store.Tx) error {
	if len(im.unknown) == 0 {
		return im.manager.store.Commit(ctx, tx)
	}
	named := tx.Notes
	for refused := false; ; refused = true {
		token, _, err := readNote[string](ctx, im.manager.store, lastImportKey)
		if err != nil {
			return err
		}
		if refused && token == im.token {
			return store.ErrConflict
		}
		im.token = token
		if err := im.checkStillAbsent(ctx); err != nil {
			return err
		}
		next, errToken := store.NewNote(lastImportKey, rand.Text())
		fileNotes, errFile := im.file.notes(im.now)
		if err := errors.Join(errToken, errFile); err != nil {
			return err
		}
		hash := sha256.Sum256([]byte(lastImportKey + "/" + token))
		tx.Leases = []store.Lease{{ID: store.LeaseID(hash[:]), Expires: time.Now().Add(importLeaseLife)}}
		tx.Notes = slices.Concat(named, fileNotes, []store.Note{next})
		if err := im.manager.store.Commit(ctx, tx); !errors.Is(err, store.ErrLeaseHeld) {
			return err
		}
	}
}

func (im *importer) checkStillAbsent(ctx context.Context) error {
	stored, err := im.storedAmong(ctx, im.unknown)
	if err != nil {
		return err
	}
	replayed, err := im.replayedAmong(ctx, im.unknown)
	if err != nil {
		return err
	}
	if len(stored) > 0 || slices.ContainsFunc(im.unknown, replayed.has) {
		return store.ErrConflict
	}
	return im.file.checkNames(ctx, im.manager.store)
}
