package manager

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/dlq/internal/input"
	"github.com/weirmq/weir/internal/store"
)

const (
	// maxImportBytes bounds what one import changes, which is one transaction. Unchanged lines do not count.
	maxImportBytes  = 256 << 20
	maxImportFaults = 20
	// maxImportingBytes bounds what all imports hold at once, dry runs too: their changes, and lineBytes for each line that they remember.
	maxImportingBytes = 320 << 20
	lineBytes         = 96
)

// Import reads what Export wrote. A line that differs from the dead letter with its ID replaces
// that, and one with no known ID becomes a dead letter. All of it happens, or none.
func (mgr *Manager) Import(ctx context.Context, file io.Reader, dryRun bool) (dlq.ImportResult, error) {
	im := importer{manager: mgr, now: time.Now(), dryRun: dryRun, seen: map[dlq.RecordID]seenLine{}, seed: maphash.MakeSeed(), cut: map[store.EntryID]*selection{}}
	im.decoders = mgr.newDecoders(ctx, true)
	defer func() { mgr.importing.Add(-im.held) }()
	if dryRun {
		_, err := im.plan(ctx, file)
		return im.result, err
	}
	err := mgr.audited(ctx, "import", url.Values{}, func(trail *auditTrail) (string, error) {
		im.trail = trail
		tx, err := im.plan(ctx, file)
		if err == nil {
			err = im.commit(ctx, tx)
		}
		if errors.Is(err, store.ErrConflict) {
			err = fmt.Errorf("nothing was imported, because a record was replayed, purged or imported meanwhile; try again: %w", err)
		}
		im.result.NewLines = nil
		if err != nil {
			im.result = dlq.ImportResult{}
		}
		return fmt.Sprintf("%d added, %d replaced, %d unchanged", im.result.Added, im.result.Replaced, im.result.Unchanged), err
	})
	return im.result, err
}

// importer turns a file into one transaction.
type importer struct {
	manager  *Manager
	trail    *auditTrail
	decoders *decoders
	now      time.Time
	// keepsVersions is false in a namespace of format 1.
	keepsVersions bool
	dryRun        bool // keeps no new records, so that a fleet's file may be past one store's limit
	result        dlq.ImportResult
	faults        []lineFault

	unknown []dlq.RecordID // of the lines that are added
	seen    map[dlq.RecordID]seenLine
	seed    maphash.Seed

	unmatched      []importLine // read, and not yet compared with the store
	unmatchedBytes int

	// absent are the lines whose records the store does not have, and unnamed those without an ID. Both wait for the file's end.
	absent, unnamed []waitingLine
	waitingBytes    int64
	file            importedFile // names the unnamed lines

	token string // of the last import, as this one read it

	incoming entryBuilder
	cut      map[store.EntryID]*selection // dead letters, with the records that are replaced as picks
	cutBytes int64

	held int64 // its part of manager.importing
}

// waitingLine is a line that was set aside. A dry run keeps no contents.
type waitingLine struct {
	number   int
	id       dlq.RecordID
	contents *importLine
}

type seenLine struct {
	number int
	hash   uint64
}

type lineFault struct {
	number int
	err    error
}

func (im *importer) plan(ctx context.Context, file io.Reader) (*store.Tx, error) {
	format, err := im.manager.store.Format(ctx)
	if err != nil {
		return nil, err
	}
	im.keepsVersions = format >= store.Format2
	err = input.Lines(file, func(number int, text []byte) error {
		im.read(number, text)
		if len(im.faults) >= maxImportFaults {
			return errStop
		} else if len(im.unmatched) < stepEntries && im.unmatchedBytes < stepBytes {
			return nil
		}
		return im.match(ctx)
	})
	if err == nil {
		err = im.match(ctx)
	}
	if err == nil && len(im.faults) == 0 {
		err = im.addAbsent(ctx)
	}
	if len(im.faults) > 0 {
		return nil, im.refusal()
	} else if err != nil {
		return nil, fmt.Errorf("nothing was imported: %w", err)
	}
	return im.transaction(), nil
}

// transaction adds the lines that are kept, and takes out the records that they replace.
func (im *importer) transaction() *store.Tx {
	tx := &store.Tx{Add: im.incoming.finish()}
	for i := range tx.Add {
		im.trail.nameTopic(tx.Add[i].Own().Topic)
	}
	im.trail.name(tx, runsOfIDs(im.incoming.ids))
	for _, s := range im.cut {
		slices.Sort(s.picks)
		if len(s.picks) == int(s.Records) || !s.decode() {
			tx.Delete = append(tx.Delete, s.Ref())
		} else {
			tx.Rewrite = append(tx.Rewrite, s.remainder())
			s.records = nil
		}
	}
	return tx
}

func (im *importer) refusal() error {
	slices.SortFunc(im.faults, func(a, b lineFault) int { return cmp.Compare(a.number, b.number) })
	var message strings.Builder
	for _, fault := range im.faults[:min(len(im.faults), maxImportFaults)] {
		fmt.Fprintf(&message, "\n  line %d: %v", fault.number, fault.err)
	}
	if len(im.faults) >= maxImportFaults {
		message.WriteString("\n  (later lines were not checked)")
	}
	return input.BadRequest("nothing was imported:%s", message.String())
}

func (im *importer) read(number int, text []byte) {
	line, err := parseImportLine(number, text)
	if err == nil && line.ID != (dlq.RecordID{}) {
		this := seenLine{number, maphash.Bytes(im.seed, text)}
		if first, repeated := im.seen[line.ID]; !repeated {
			im.seen[line.ID] = this
		} else if first.hash == this.hash {
			im.result.Unchanged++
			return
		} else {
			err = fmt.Errorf(`line %d has the same "id" and other contents; remove the "id" to add a record`, first.number)
		}
	}
	if err != nil {
		im.faults = append(im.faults, lineFault{number, err})
		return
	}
	im.unmatched = append(im.unmatched, line)
	im.unmatchedBytes += len(text)
}

// match compares the lines read so far with the records that have their IDs.
func (im *importer) match(ctx context.Context) error {
	f, lines := dlq.Filter{States: dlq.States()}, map[dlq.RecordID]*importLine{}
	for i := range im.unmatched {
		if line := &im.unmatched[i]; line.ID != (dlq.RecordID{}) {
			f.IDs = append(f.IDs, line.ID)
			lines[line.ID] = line
		}
	}
	if len(f.IDs) > 0 {
		err := im.manager.eachRecord(ctx, walk{filter: f}, dlq.RecordID{}, func(s *selection, i int) error {
			stored := s.record(i)
			line := lines[stored.ID]
			if err := im.replace(s, i, &stored, line); err != nil {
				im.faults = append(im.faults, lineFault{line.number, err})
			}
			delete(lines, stored.ID)
			return nil
		})
		if err != nil {
			return err
		}
	}
	for _, line := range im.unmatched {
		if line.ID == (dlq.RecordID{}) || lines[line.ID] != nil {
			im.setAside(line)
		}
	}
	im.unmatched, im.unmatchedBytes = nil, 0
	return im.checkSize()
}

func (im *importer) checkSize() error {
	changes := im.incoming.bytes + im.cutBytes + im.waitingBytes
	held := changes + lineBytes*int64(len(im.seen)+len(im.absent)+len(im.unnamed))
	all := im.manager.importing.Add(held - im.held)
	im.held = held
	switch {
	case changes > maxImportBytes:
		return input.BadRequest("the file changes more than %d MiB, which is the limit of one import; split it", maxImportBytes>>20)
	case held > maxImportingBytes:
		return input.BadRequest("the file has too many lines to check in %d MiB of memory; split it", maxImportingBytes>>20)
	case all > maxImportingBytes:
		return input.BadRequest("the imports under way would hold more than %d MiB together; try again when the others have ended", maxImportingBytes>>20)
	}
	return nil
}

func (im *importer) replace(s *selection, index int, stored *dlq.Record, line *importLine) error {
	line.inherit(stored)
	if err := cmp.Or(line.check(), im.encodeEdits(line)); err != nil {
		return err
	}
	switch {
	case line.sameAs(stored):
		im.result.Unchanged++
		return nil
	case s.State == store.Outbox:
		return errors.New("its record is in the outbox, and cannot be changed on its way")
	case s.State == store.Delayed:
		return errors.New("its record waits for a retry, and cannot be changed until it is a dead letter")
	case s.State == store.Replayed:
		return errors.New(`its record was replayed already; remove the "id" to add it as a new one`)
	case len(stored.Earlier) >= maxVersions:
		return fmt.Errorf(`its record has been mended %d times, which is the limit; remove the "id" to add it as a new one, and purge the old`, maxVersions)
	}
	cut := im.cut[s.ID]
	if cut == nil {
		cut = &selection{Entry: s.Entry, fault: s.fault}
		im.cut[s.ID], im.cutBytes = cut, im.cutBytes+int64(s.Bytes)
	} else if cut.Revision != s.Revision {
		return errors.New("its record was changed by someone else meanwhile; try again")
	}
	cut.picks = append(cut.picks, index)
	if line.given["state"] && len(line.Earlier) < len(stored.Earlier) { // an export has the state, and the versions so far
		im.result.Overwritten++
	}
	line.Earlier = versionsAfterMending(stored, im.now)
	im.keep(line)
	im.result.Replaced++
	return nil
}

// keep makes a dead letter of a line.
func (im *importer) keep(line *importLine) {
	if !im.keepsVersions && len(line.Earlier) > 0 {
		line.Earlier = nil
		im.result.Unversioned++
	}
	im.incoming.add(line, im.now)
}

// inherit fills in what a line leaves out, and the details that are not its to change.
func (l *importLine) inherit(stored *dlq.Record) {
	if !l.hasTimestamp {
		l.Timestamp = stored.Timestamp
	}
	l.inheritContents(stored)
	if l.Compression == "" {
		l.Compression, l.codec = stored.Compression, codecs[stored.Compression]
	}
	l.Team, l.Reason = cmp.Or(l.Team, stored.Team), stored.Reason
	l.Principal = cmp.Or(l.Principal, stored.Principal)
	l.Client = stored.Client
	l.Error = stored.Error
	l.Attempts = stored.Attempts
	l.Replays = stored.Replays
	l.Time = stored.Time
	l.InDoubt, l.Group, l.Offset = stored.InDoubt, stored.Group, stored.Offset

	// A partition that the line changes is its writer's choice. One that it leaves was chosen for another key.
	moved := l.Topic != stored.Topic || !sameData(l.Key, stored.Key)
	l.Rekeyed = (moved || stored.Rekeyed) && l.Partition == stored.Partition
	l.Superseded = stored.Superseded && !moved
	l.SentToPartition = nil
}

func (l *importLine) inheritContents(stored *dlq.Record) {
	if !l.given["topic"] {
		l.Topic = stored.Topic
	}
	if !l.given["partition"] {
		l.Partition = stored.Partition
	}
	if l.Batch != nil {
		return
	}
	if !l.given["key"] {
		l.Key = stored.Key
	}
	if !l.given["headers"] {
		l.Headers = stored.Headers
	}
	if !l.given["value"] {
		l.Value, l.Batch = stored.Value, stored.Batch
	}
}

func sameData(a, b dlq.Data) bool { return bytes.Equal(a, b) && (a == nil) == (b == nil) }

func (l *importLine) sameAs(stored *dlq.Record) bool {
	return l.Topic == stored.Topic && l.Partition == stored.Partition && l.Team == stored.Team && l.Principal == stored.Principal &&
		l.Timestamp == stored.Timestamp &&
		l.codec == codecs[stored.Compression] && sameData(l.Key, stored.Key) && sameData(l.Value, stored.Value) && bytes.Equal(l.Batch, stored.Batch) &&
		slices.EqualFunc(l.Headers, stored.Headers, func(a, b dlq.Header) bool { return sameData(a.Key, b.Key) && sameData(a.Value, b.Value) })
}
