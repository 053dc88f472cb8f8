package failover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/proxy/internal/standby"
)

const (
	// copyWindow is how far before the target's end a copy is looked for. Markers and aborted records may follow it.
	copyWindow = 1024
	// clockSlack is how far a target that sets its own timestamps may be behind the producer's clock.
	clockSlack     = 5 * time.Second
	refreshTimeout = 5 * time.Second
)

var errOtherOffsets = errors.New("the clusters have different records at the same offset")

// mirror tells whether whatever copies one cluster to the other has caught up.
//
// It asks the logs, and not the mirror, whose own accounts differ by product and come late: MirrorMaker 2 reports an
// offset after 100 records, or a minute. A mirror copies a partition in order. So it has caught up once the source's last
// committed record is in the target, with its key, value and timestamp.
type mirror struct {
	clusters
	partitions []partition
	goals      map[partition][]*goal // never empty
	// decision made the source active. It is zero if there has been no switch.
	decision standby.Decision
}

// goal is one of a partition's last records, and the search for its copy.
type goal struct {
	partition
	sourceEnd int64
	last      lastRecord
	missing   int   // of last.twins
	next      int64 // the target's first offset that has not been searched
	err       error // of the latest search
}

func newMirror(c clusters, partitions []partition) *mirror {
	return &mirror{clusters: c, partitions: partitions, goals: map[partition][]*goal{}}
}

func (m *mirror) switchPoint(p partition) switchPoint {
	if m.decision.Number == 0 || m.sameOffsets {
		return switchPoint{}
	}
	point := switchPoint{timestamp: m.decision.Time.Add(clockSlack).UnixMilli()} // a sidecar may have followed late
	if ends := m.decision.Ends[p.topic]; int(p.index) < len(ends) {
		point.offset = ends[p.index]
	}
	return point
}

// aim makes the source's present ends the goals, and returns the partitions that have grown since the last call.
func (m *mirror) aim(ctx context.Context) ([]partition, error) {
	// The target is asked first, so that the copy of the source's last record cannot lie far before that end.
	targetEnds, err := listOffsets(ctx, m.target, m.partitions, latestOffset)
	if err != nil {
		return nil, m.refreshAfter(ctx, err)
	}
	ends, err := listOffsets(ctx, m.source, m.partitions, latestOffset)
	if err != nil {
		return nil, m.refreshAfter(ctx, err)
	}
	grown := slices.DeleteFunc(slices.Clone(m.partitions), func(p partition) bool { return m.goals[p] != nil && m.goals[p][0].sourceEnd == ends[p] })
	starts, err := listOffsets(ctx, m.source, grown, earliestOffset)
	if err != nil {
		return nil, m.refreshAfter(ctx, err)
	}
	goals := inParallel(grown, func(p partition) (goals []*goal) {
		switched := m.switchPoint(p)
		records, err := readLastRecords(ctx, m.source, p, starts[p], ends[p], switched)
		if err != nil {
			return []*goal{{partition: p, err: err}}
		}
		for _, last := range records {
			g := &goal{partition: p, sourceEnd: ends[p], last: last, missing: last.twins, next: targetEnds[p] - copyWindow - int64(last.twins)}
			if len(records) > 1 || last.offset >= switched.offset && last.timestamp <= switched.timestamp {
				g.next = 0 // it may lie anywhere, and is found by its timestamp
			}
			goals = append(goals, g)
		}
		return goals
	})
	if i := slices.IndexFunc(goals, func(of []*goal) bool { return of[0].err != nil }); i >= 0 {
		return nil, m.refreshAfter(ctx, fmt.Errorf("%s: %w", grown[i], goals[i][0].err))
	}
	for i, p := range grown {
		m.goals[p] = goals[i]
	}
	return grown, nil
}

// behind searches what the target has gained, and returns the goals that it has not reached.
func (m *mirror) behind(ctx context.Context) ([]*goal, error) {
	var open []*goal
	var partitions []partition
	for _, p := range m.partitions {
		for _, g := range m.goals[p] {
			if g.missing > 0 {
				open, partitions = append(open, g), append(partitions, p)
			}
		}
	}
	partitions = slices.Compact(partitions)
	ends, err := listOffsets(ctx, m.target, partitions, latestOffset)
	if err != nil {
		return open, m.refreshAfter(ctx, err)
	}
	starts, err := listOffsets(ctx, m.target, partitions, earliestOffset)
	if err != nil {
		return open, m.refreshAfter(ctx, err)
	}
	search := m.searchByContents
	if m.sameOffsets {
		search = m.searchByOffset
	}
	errs := inParallel(open, func(g *goal) error {
		g.err = search(ctx, g, starts[g.partition], ends[g.partition])
		return g.err
	})
	_ = m.refreshAfter(ctx, cmp.Or(errs...)) // each goal keeps its error
	return slices.DeleteFunc(open, func(g *goal) bool { return g.missing <= 0 }), nil
}

func (m *mirror) searchByContents(ctx context.Context, g *goal, start, end int64) error {
	from := max(g.next, start)
	if from < end && g.last.timestamp > clockSlack.Milliseconds() {
		// This spares reading the backlog of a mirror that is far behind.
		first, err := listOffsets(ctx, m.target, []partition{g.partition}, g.last.timestamp-clockSlack.Milliseconds())
		if err != nil {
			return err
		}
		from = max(from, first[g.partition])
		if first[g.partition] < 0 {
			from = end
		}
	}
	var err error
	g.next, err = readBatches(ctx, m.target, g.partition, from, end, func(batch wire.Batch) (bool, error) {
		if batch.Control() {
			return true, nil
		}
		err := batch.ScanRecords(wire.MaxDecompressed, func(record *wire.Record) {
			if g.last.copiedAs(batch, record) {
				g.missing--
			}
		})
		return g.missing > 0, err
	})
	if err == nil && g.missing > 0 && start > 0 && m.expired(g) {
		g.missing = 0
	}
	return err
}

// expired reports whether the target's retention would have deleted the copy by now.
func (m *mirror) expired(g *goal) bool {
	_, _ = m.target.TopicSettings(g.topic) // reads the retention, which is 0 otherwise
	retention := m.target.KnownRetention(g.topic)
	return retention > 0 && time.Since(time.UnixMilli(g.last.timestamp)) > retention
}

// searchByOffset also checks the configuration's word that the mirror keeps offsets, on which consumers' positions rest.
func (m *mirror) searchByOffset(ctx context.Context, g *goal, start, end int64) error {
	if end <= g.last.offset {
		return nil
	}
	differs := false
	_, err := readBatches(ctx, m.target, g.partition, max(start, g.last.offset), g.last.offset+1, func(batch wire.Batch) (bool, error) {
		return false, batch.ScanRecords(wire.MaxDecompressed, func(record *wire.Record) {
			if batch.BaseOffset()+int64(record.OffsetDelta) == g.last.offset {
				differs = !g.last.copiedAs(batch, record)
			}
		})
	})
	if differs {
		return errOtherOffsets
	}
	if err == nil {
		g.missing = 0
	}
	return err
}

func (f fingerprint) copiedAs(batch wire.Batch, record *wire.Record) bool {
	if !batch.LogAppendTime() && f.timestamp >= 0 && record.Timestamp != f.timestamp {
		return false
	}
	return fingerprintOf(batch, record).contents == f.contents
}

// refreshAfter lets the next request find a leader that has moved.
func (m *mirror) refreshAfter(ctx context.Context, err error) error {
	if err == nil || ctx.Err() != nil {
		return err
	}
	// By itself a cluster follows only the leaders of topics that it writes to.
	for _, cluster := range []*upstream.Cluster{m.source, m.target} {
		request := kmsg.NewPtrMetadataRequest()
		request.AllowAutoTopicCreation = false
		for _, p := range slices.CompactFunc(slices.Clone(m.partitions), func(a, b partition) bool { return a.topic == b.topic }) {
			request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &p.topic})
		}
		asking, cancel := context.WithTimeout(ctx, refreshTimeout)
		_, _ = cluster.Metadata(asking, request) // the caller tries again
		cancel()
	}
	return err
}

// describeBehind names the partitions, and says what is known of the first.
func describeBehind(goals []*goal) string {
	var names []string
	for _, g := range goals {
		names = append(names, g.String())
	}
	text := "the last records of " + some(slices.Compact(names))
	if i := slices.IndexFunc(goals, func(g *goal) bool { return g.err != nil && !errors.Is(g.err, context.DeadlineExceeded) }); i >= 0 {
		return fmt.Sprintf("%s (%s: %v)", text, goals[i].partition, goals[i].err)
	}
	return text
}

// clusters are the two sides of a switch.
type clusters struct {
	source, target *upstream.Cluster
	sameOffsets    bool
}
