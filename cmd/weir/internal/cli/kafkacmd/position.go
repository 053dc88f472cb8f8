package kafkacmd

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/cmd/weir/internal/cli/ui"
)

const positionForms = "earliest, latest, an offset, a time such as 2026-01-31T09:00:00Z, or an age such as 90m"

// position is a place in each partition of a topic: the first record at or after a time, or else an offset.
type position struct {
	at     time.Time
	offset int64
}

func parsePosition(flag, text string) (position, error) {
	switch strings.ToLower(text) {
	case "earliest":
		return position{}, nil
	case "latest":
		return position{offset: 1<<63 - 1}, nil
	}
	if offset, err := strconv.ParseInt(text, 10, 64); err == nil && offset >= 0 {
		return position{offset: offset}, nil
	}
	if at, err := time.Parse(time.RFC3339, text); err == nil {
		return position{at: at}, nil
	}
	if age, err := time.ParseDuration(text); err == nil && age >= 0 {
		return position{at: time.Now().Add(-age)}, nil
	}
	return position{}, ui.Usagef("%s is %q: give %s", flag, text, positionForms)
}

// span is the range of offsets that a partition holds, with a position within it.
type span struct{ start, position, end int64 }

func (s span) clamp(offset int64) int64 { return min(max(offset, s.start), s.end) }

// locate finds the position in each partition of a topic. Under committedOnly a partition ends at its first open
// transaction. Until ctx ends it waits for a partition that has no leader, as after an outage.
func (p position) locate(ctx context.Context, admin *kadm.Client, topic string, committedOnly bool) (map[int32]span, error) {
	for {
		spans, err := p.locateOnce(ctx, admin, topic, committedOnly)
		if !kerr.IsRetriable(err) {
			return spans, err
		}
		select {
		case <-time.After(250 * time.Millisecond):
		case <-ctx.Done():
			return nil, err
		}
	}
}

func (p position) locateOnce(ctx context.Context, admin *kadm.Client, topic string, committedOnly bool) (map[int32]span, error) {
	starts, err := checkListed(admin.ListStartOffsets(ctx, topic))
	if errors.Is(err, kerr.UnknownTopicOrPartition) || err == nil && len(starts[topic]) == 0 {
		return nil, fmt.Errorf("there is no topic %q; 'weir topic list' shows those that exist", topic)
	}
	var ends, byTime kadm.ListedOffsets
	if err == nil && committedOnly {
		ends, err = checkListed(admin.ListCommittedOffsets(ctx, topic))
	} else if err == nil {
		ends, err = checkListed(admin.ListEndOffsets(ctx, topic))
	}
	if err == nil && !p.at.IsZero() {
		byTime, err = checkListed(admin.ListOffsetsAfterMilli(ctx, max(p.at.UnixMilli(), 0), topic))
	}
	if err != nil {
		return nil, fmt.Errorf("cannot list the offsets of topic %q: %w", topic, err)
	}
	spans := map[int32]span{}
	for partition, start := range starts[topic] {
		s := span{start: start.Offset, end: ends[topic][partition].Offset}
		s.position = s.clamp(p.offset)
		if found, ok := byTime.Lookup(topic, partition); ok {
			s.position = s.clamp(found.Offset)
		}
		spans[partition] = s
	}
	return spans, nil
}

// checkListed makes the failure of any partition the failure of the whole.
func checkListed(listed kadm.ListedOffsets, err error) (kadm.ListedOffsets, error) {
	if err == nil {
		err = listed.Error()
	}
	return listed, err
}
