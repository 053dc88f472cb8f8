package manager

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/dlq/internal/input"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/store"
)

// How far a dead-letter topic has been read is committed with the dead letters made from it, and kept for good. So neither an
// interruption, a replay nor a purge makes an import take a record twice.
//
//	topic-import/TOPIC → topicProgress
const topicImportPrefix = "topic-import/"

const (
	// topicImportPatience is how long an import waits for a cluster that does not respond.
	topicImportPatience = 15 * time.Second
	// topicImportLease outlasts the time between reading the progress and committing the next step.
	topicImportLease = 10 * time.Minute
)

var errRivalImport = errors.New("another import of this topic is running")

type topicProgress struct {
	// Step counts the commits. Of imports that have read the same number, one gets the lease for the next.
	Step int64 `json:"step"`
	// Logs has one for each cluster that the topic was read on, and for each time that it was made again.
	Logs []logProgress `json:"logs"`
}

type logProgress struct {
	Cluster string          `json:"cluster"`
	TopicID [16]byte        `json:"topic_id"`
	Next    map[int32]int64 `json:"next"` // by partition
	Time    time.Time       `json:"time"` // of the last step
}

// topicImporter is one import of a dead-letter topic. It holds one step in memory.
type topicImporter struct {
	manager *Manager
	cluster Cluster
	options dlq.TopicImportOptions
	trail   *auditTrail
	result  dlq.TopicImportResult

	progress topicProgress
	log      *logProgress // within progress
	// readElsewhere is when the topic was last read on another cluster. A mirror may have brought those records here.
	readElsewhere time.Time
	originals     originalReader
}

// ImportTopic makes dead letters of what a dead-letter topic has gained since it was last imported.
func (mgr *Manager) ImportTopic(ctx context.Context, options dlq.TopicImportOptions) (dlq.TopicImportResult, error) {
	switch {
	case mgr.guard == nil:
		return dlq.TopicImportResult{}, input.BadRequest("this store has no cluster to read, so it cannot import a topic")
	case !wire.LegalTopicName(options.Topic):
		return dlq.TopicImportResult{}, input.BadRequest("%.250q is not a topic's name", options.Topic)
	}
	cluster := mgr.guard.For(options.Principal).cluster
	im := &topicImporter{manager: mgr, cluster: cluster, options: options, originals: originalReader{cluster: cluster}}
	if options.DryRun {
		err := im.run(ctx)
		return im.result, err
	}
	err := mgr.audited(ctx, "import", options.Query(), func(trail *auditTrail) (string, error) {
		im.trail = trail
		err := im.run(ctx)
		return fmt.Sprintf("%d added", im.result.Added), err
	})
	return im.result, err
}

func (im *topicImporter) key() string { return topicImportPrefix + im.options.Topic }

func (im *topicImporter) run(ctx context.Context) error {
	facts, exists, err := describeIfExists(ctx, im.cluster, im.options.Topic)
	if err != nil {
		hint := ""
		if im.manager.guard.clusterOf != nil && im.options.Principal == "" {
			hint = "; where clients act as themselves, give --principal"
		}
		return fmt.Errorf("cannot read topic %s: %w%s", im.options.Topic, err, hint)
	}
	if !exists {
		return input.BadRequest("the cluster has no topic %s", im.options.Topic)
	}
	if err := im.loadProgress(ctx, facts.Scope); err != nil {
		return err
	}
	for index := range facts.Partitions {
		if err := im.importPartition(ctx, store.Partition{Topic: im.options.Topic, Index: index}); err != nil {
			return fmt.Errorf("the import stopped in partition %d with %d records added, and goes on from there when run again: %w", index, im.result.Added, err)
		}
	}
	return nil
}

func describeIfExists(ctx context.Context, cluster Cluster, topic string) (facts TopicFacts, exists bool, err error) {
	err = retry(ctx, topicImportPatience, func() (err error) {
		facts, err = cluster.Topic(ctx, topic)
		exists = !errors.Is(err, kerr.UnknownTopicOrPartition)
		if !exists {
			return nil
		}
		return err
	})
	return facts, exists, err
}

func (im *topicImporter) loadProgress(ctx context.Context, scope store.Scope) (err error) {
	im.progress, _, err = readNote[topicProgress](ctx, im.manager.store, im.key())
	if err != nil {
		return err
	}
	own := slices.IndexFunc(im.progress.Logs, func(l logProgress) bool { return l.Cluster == scope.ClusterID && l.TopicID == scope.TopicID })
	if own < 0 {
		own = len(im.progress.Logs)
		im.progress.Logs = append(im.progress.Logs, logProgress{Cluster: scope.ClusterID, TopicID: scope.TopicID, Next: map[int32]int64{}})
	}
	im.log = &im.progress.Logs[own]
	for _, l := range im.progress.Logs {
		if l.Cluster != scope.ClusterID && l.Time.After(im.readElsewhere) {
			im.readElsewhere = l.Time
		}
	}
	return nil
}

// importPartition reads to where the partition ends now, or to an open transaction.
func (im *topicImporter) importPartition(ctx context.Context, p store.Partition) error {
	var end int64
	err := retry(ctx, topicImportPatience, func() (err error) {
		end, err = im.cluster.ListOffset(ctx, p, latestOffset)
		return err
	})
	if err != nil {
		return err
	}
	reader := logReader{cluster: im.cluster, partition: p, readCommitted: true, next: im.log.Next[p.Index]}
	if reader.next > end && im.log.TopicID == [16]byte{} {
		reader.next = 0 // it was made again, on a cluster whose topics have no IDs
	}
	for reader.next < end {
		from := reader.next
		records, err := fetchRecords(ctx, &reader)
		if err != nil || reader.next == from {
			return err
		}
		if err := im.importStep(ctx, p, records, reader.next); err != nil {
			return err
		}
	}
	return nil
}

// importStep commits the dead letters of one response, along with the offset after them.
func (im *topicImporter) importStep(ctx context.Context, p store.Partition, records []fetchedRecord, next int64) error {
	counted := im.result
	var tx store.Tx
	var runs []store.Run
	for i := range records {
		letter, err := im.deadLetter(ctx, p, &records[i], &counted)
		if err != nil {
			return err
		}
		if letter != nil && !im.options.DryRun {
			tx.Add = append(tx.Add, *letter)
			runs = letter.AppendRuns(runs, 1)
			im.trail.nameTopic(letter.Own().Topic)
		}
	}
	im.log.Next[p.Index], im.log.Time = next, time.Now().UTC()
	if !im.options.DryRun {
		im.trail.name(&tx, runs)
		if err := im.commit(ctx, &tx); err != nil {
			return err
		}
	}
	im.result = counted
	return nil
}

func (im *topicImporter) commit(ctx context.Context, tx *store.Tx) error {
	stored, _, err := readNote[topicProgress](ctx, im.manager.store, im.key())
	if err != nil {
		return err
	}
	if stored.Step != im.progress.Step {
		return errRivalImport
	}
	im.progress.Step++
	note, err := store.NewNote(im.key(), im.progress)
	if err != nil {
		return err
	}
	hash := sha256.Sum256(fmt.Appendf(nil, "%s/%d", im.key(), im.progress.Step))
	tx.Leases = []store.Lease{{ID: store.LeaseID(hash[:]), Expires: time.Now().Add(topicImportLease)}}
	tx.Notes = append(tx.Notes, note)
	err = im.manager.store.Commit(ctx, tx)
	if errors.Is(err, store.ErrLeaseHeld) {
		return errRivalImport
	}
	return err
}
