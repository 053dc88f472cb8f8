package harness

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	// mirrorHeader marks a copy, and holds the offset of its original.
	mirrorHeader = "mirrored-offset"
	// mirrorEarly is how many records before its true place a group is put.
	mirrorEarly     = 2
	mirrorSyncEvery = 200 * time.Millisecond
)

// MirrorOptions shapes a [Mirror].
type MirrorOptions struct {
	Topics []string // the target gets those that it lacks
	// Shift is the offset at which the topics begin that the mirror creates. See also [ShiftOffsets].
	Shift int
	// Groups picks those whose offsets are translated; nil picks all.
	Groups func(group string) bool
	// Compressed has the copies written with zstd, which not every client can read.
	Compressed bool
}

// Mirror copies topics from one cluster to another, as MirrorMaker 2 does. A committed record is produced anew, so it
// keeps its partition, timestamp and contents, and gets another offset. A group's offsets are translated early, never
// backwards, and only while the group is empty on the target. Copies are not copied, so a mirror may run each way at once.
type Mirror struct {
	t        testing.TB
	from, to Endpoint
	options  MirrorOptions
	stop     func()

	mu         sync.Mutex
	partitions map[string][]*mirrored
}

// mirrored is what a Mirror has read of one partition.
type mirrored struct {
	next  int64 // on the source
	first int64 // the target's first offset
	// copies are the records that this mirror has written, and originals those that it has met as copies from the target.
	copies, originals spans
}

// span is records that follow each other on both clusters.
type span struct{ source, target, length int64 }

// spans ascend on both clusters.
type spans []span

func (s *spans) add(source, target int64) {
	if n := len(*s); n > 0 {
		if last := &(*s)[n-1]; last.source+last.length == source && last.target+last.length == target {
			last.length++
			return
		}
	}
	*s = append(*s, span{source, target, 1})
}

// readBelow returns a target's offset below which a group at committed has read every record.
func (p *mirrored) readBelow(committed int64) int64 {
	offset := p.first
	for _, s := range p.originals {
		if s.source < committed {
			offset = s.target + min(s.length, committed-s.source)
		}
	}
	for _, s := range p.copies {
		read := s.target + max(0, min(s.length, committed-s.source))
		switch {
		case s.target > offset: // what lies between may be an original that is not read
			return offset
		case read < s.target+s.length:
			return read
		}
		offset = max(offset, read)
	}
	return offset
}

// IsCopy reports whether a Mirror wrote a record.
func IsCopy(record *kgo.Record) bool {
	_, ok := originalOffset(record)
	return ok
}

func originalOffset(record *kgo.Record) (offset int64, ok bool) {
	for _, header := range record.Headers {
		if header.Key == mirrorHeader {
			offset, err := strconv.ParseInt(string(header.Value), 10, 64)
			return offset, err == nil
		}
	}
	return 0, false
}

// StartMirror starts a mirror between two clusters that are up. It outlasts their outages, and stops with the test.
func StartMirror(t testing.TB, from, to Endpoint, options MirrorOptions) *Mirror {
	t.Helper()
	m := &Mirror{t: t, from: from, to: to, options: options, partitions: map[string][]*mirrored{}}
	source, target, ctx := NewAdmin(t, from), NewAdmin(t, to), Context(t)
	existing, err := target.ListTopics(ctx)
	must(t, err)
	for _, topic := range options.Topics {
		starts, err := offsets(ctx, source.ListStartOffsets, topic)
		must(t, err)
		if !existing.Has(topic) {
			CreateNamedTopic(t, to, topic, int32(len(starts)), -1)
			ShiftOffsets(t, to, topic, options.Shift)
		}
		firsts, err := offsets(ctx, target.ListStartOffsets, topic)
		must(t, err)
		for index := range int32(len(starts)) {
			p := &mirrored{next: starts[index].Offset, first: firsts[index].Offset}
			m.partitions[topic] = append(m.partitions[topic], p)
		}
	}
	m.Start()
	t.Cleanup(m.Stop)
	return m
}

// ShiftOffsets makes each partition of an empty topic begin at an offset.
func ShiftOffsets(t testing.TB, in Endpoint, topic string, offset int) {
	t.Helper()
	if offset == 0 {
		return
	}
	client, ctx := NewClient(t, in, kgo.RecordPartitioner(kgo.ManualPartitioner())), Context(t)
	defer client.Close()
	admin := kadm.NewClient(client)
	ends, err := offsets(ctx, admin.ListEndOffsets, topic)
	must(t, err)
	var filler []*kgo.Record
	var starts kadm.Offsets
	for index := range ends {
		for range offset {
			filler = append(filler, &kgo.Record{Topic: topic, Partition: index})
		}
		starts.AddOffset(topic, index, int64(offset), -1)
	}
	must(t, client.ProduceSync(ctx, filler...).FirstErr())
	deleted, err := admin.DeleteRecords(ctx, starts)
	must(t, err)
	must(t, deleted.Error())
}

// Start goes on where Stop left off. What was on its way then may be copied again.
func (m *Mirror) Start() {
	m.t.Helper()
	m.Stop()
	unread := map[string]map[int32]kgo.Offset{}
	for topic, partitions := range m.partitions {
		unread[topic] = map[int32]kgo.Offset{}
		for index, p := range partitions {
			unread[topic][int32(index)] = kgo.NewOffset().At(p.next)
		}
	}
	source := NewClient(m.t, m.from, kgo.ConsumePartitions(unread), kgo.KeepControlRecords(),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.FetchMaxWait(mirrorSyncEvery))
	codec := kgo.NoCompression()
	if m.options.Compressed {
		codec = kgo.ZstdCompression()
	}
	target := NewClient(m.t, m.to, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(codec), kgo.UnknownTopicRetries(-1))
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		for ctx.Err() == nil && m.copy(ctx, target, source.PollFetches(ctx).Records()) {
		}
	})
	running.Go(func() {
		for ticks := time.Tick(mirrorSyncEvery); ctx.Err() == nil; <-ticks {
			_ = m.syncGroups(ctx, kadm.NewClient(source), kadm.NewClient(target)) // either cluster may be down
		}
	})
	m.stop = func() {
		cancel()
		source.Close()
		target.Close()
		running.Wait()
	}
}

// Stop ends the copying of records and of groups' offsets.
func (m *Mirror) Stop() {
	if m.stop != nil {
		m.stop()
		m.stop = nil
	}
}

// CatchUp waits until all that the source holds now is copied, and the groups' offsets have been translated after that.
func (m *Mirror) CatchUp() {
	m.t.Helper()
	source, target, ctx := NewAdmin(m.t, m.from), NewAdmin(m.t, m.to), Context(m.t)
	ends, err := source.ListCommittedOffsets(ctx, m.options.Topics...)
	must(m.t, err)
	must(m.t, ends.Error())
	Retry(m.t, "the mirror to catch up", func() (err error) {
		m.mu.Lock()
		defer m.mu.Unlock()
		ends.Each(func(end kadm.ListedOffset) {
			if next := m.partitions[end.Topic][end.Partition].next; next < end.Offset {
				err = fmt.Errorf("%s/%d is copied up to %d of %d", end.Topic, end.Partition, next, end.Offset)
			}
		})
		return err
	})
	Retry(m.t, "the groups' offsets to be translated", func() error { return m.syncGroups(ctx, source, target) })
}

// copy reports whether the mirror can go on.
func (m *Mirror) copy(ctx context.Context, target *kgo.Client, records []*kgo.Record) bool {
	copies := map[*kgo.Record]*kgo.Record{}
	var sending []*kgo.Record
	for _, r := range records {
		if !r.Attrs.IsControl() && !IsCopy(r) {
			mark := kgo.RecordHeader{Key: mirrorHeader, Value: strconv.AppendInt(nil, r.Offset, 10)}
			copies[r] = &kgo.Record{
				Topic: r.Topic, Partition: r.Partition, Timestamp: r.Timestamp,
				Key: r.Key, Value: r.Value, Headers: append(slices.Clone(r.Headers), mark),
			}
			sending = append(sending, copies[r])
		}
	}
	if err := target.ProduceSync(ctx, sending...).FirstErr(); err != nil {
		if ctx.Err() == nil {
			m.t.Errorf("the mirror cannot write: %v", err)
		}
		return false
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, r := range records {
		p := m.partitions[r.Topic][r.Partition]
		p.next = r.Offset + 1
		if original, ok := originalOffset(r); ok {
			p.originals.add(r.Offset, original)
		} else if copied := copies[r]; copied != nil {
			p.copies.add(r.Offset, copied.Offset)
		}
	}
	return true
}

func (m *Mirror) syncGroups(ctx context.Context, source, target *kadm.Client) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	listed, err := source.ListGroups(ctx)
	if err != nil {
		return err
	}
	for _, group := range listed.Groups() {
		if m.options.Groups != nil && !m.options.Groups(group) {
			continue
		}
		committed, err := source.FetchOffsets(ctx, group)
		if err != nil {
			return err
		}
		there, err := target.FetchOffsets(ctx, group)
		if err = cmp.Or(err, there.Error()); err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
			return err // or it could move the group back
		}
		var translated kadm.Offsets
		committed.Each(func(c kadm.OffsetResponse) {
			offset, ok := m.translate(c.Topic, c.Partition, c.At)
			if old, has := there.Lookup(c.Topic, c.Partition); ok && (!has || old.At < offset) {
				translated.AddOffset(c.Topic, c.Partition, offset, -1)
			}
		})
		if len(translated) == 0 {
			continue
		}
		if _, err := target.CommitOffsets(ctx, group, translated); err != nil { // a group with members refuses by partition
			return err
		}
	}
	return nil
}

// translate returns an offset on the target before which a group at committed has read everything.
func (m *Mirror) translate(topic string, index int32, committed int64) (offset int64, ok bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if int(index) >= len(m.partitions[topic]) || committed < 0 {
		return 0, false
	}
	p := m.partitions[topic][index]
	return max(p.first, p.readBelow(committed)-mirrorEarly), true
}
