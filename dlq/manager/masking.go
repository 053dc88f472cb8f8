package manager

import (
	"context"
	"net/url"
	"slices"

	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/policy"
	"github.com/weirmq/weir/policy/mask"
)

// Records are masked as they are decoded. So filters, previews and sizes all see what the reader sees, and none tells more.

type readerKey struct{}

// WithMasks hides what the policy masks from a caller that only reads. It must not be given to a replay, a purge or an import.
func WithMasks(ctx context.Context, set *policy.Set) context.Context {
	if !set.Masks() {
		return ctx
	}
	return context.WithValue(ctx, readerKey{}, &reader{set: set, masks: map[string]mask.Mask{}})
}

// reader has the masks of one request.
type reader struct {
	set   *policy.Set
	masks map[string]mask.Mask // by topic
}

// readerOf returns nil for a caller who sees everything.
func readerOf(ctx context.Context) *reader {
	r, _ := ctx.Value(readerKey{}).(*reader)
	return r
}

func (r *reader) maskOf(topic string) mask.Mask {
	m, known := r.masks[topic]
	if !known {
		m = r.set.Mask(topic)
		r.masks[topic] = m
	}
	return m
}

// A copy for a dead-letter topic names its records' own topic, and their error, in these headers.
const (
	copiedTopicHeader = "__connect.errors.topic"
	copiedErrorHeader = "__connect.errors.exception.message"
)

// mask applies the masks to an entry that has just been decoded, or has failed to.
func (r *reader) mask(s *selection) {
	ofEntry := r.maskOf(s.Own().Topic)
	if s.Home != nil {
		ofEntry = slices.Concat(ofEntry, r.maskOf(s.Partition.Topic))
	}
	var hidden mask.Hidden
	covered := len(ofEntry) > 0
	for i := range s.records {
		m := slices.Concat(ofEntry, r.maskOfOriginal(&s.records[i]))
		if len(m) > 0 {
			covered = true
			s.records[i] = withoutCopiedError(s.decoders.maskRecord(m, s.records[i], &hidden))
		}
	}
	covered = r.maskVersions(s, ofEntry, &hidden) || covered
	if !covered && (!s.Copy || s.fault == nil) {
		return
	}
	s.hidesBatch = s.fault != nil
	// Consumers and imports word their errors freely, and may quote a field in any form.
	foreign := s.Consumed != nil || s.Reason == store.ReasonPoison || s.Reason == store.ReasonImported
	if s.Error != "" && (foreign || hidden.Repeats([]byte(s.Error))) {
		s.Error = mask.Placeholder
	}
}

// maskVersions applies to each earlier version the masks of the topic that it had, too. It reports whether any mask applies.
func (r *reader) maskVersions(s *selection, ofEntry mask.Mask, hidden *mask.Hidden) (covered bool) {
	for _, versions := range s.versions {
		for i := range versions {
			v := &versions[i]
			if v.undecodable { // nothing tells its topic, or its fields
				v.batch, v.Value, covered = nil, []byte(mask.Placeholder), true
			} else if m := slices.Concat(ofEntry, r.maskOf(v.partition.Topic), r.maskOfOriginal(&v.Record)); len(m) > 0 {
				v.Record, covered = withoutCopiedError(s.decoders.maskRecord(m, v.Record, hidden)), true
			}
		}
	}
	return covered
}

// maskOfOriginal has each field once, however many headers name a topic: every header is compared with the whole mask.
func (r *reader) maskOfOriginal(record *wire.Record) (m mask.Mask) {
	has := map[string]bool{}
	for _, h := range record.Headers {
		if string(h.Key) != copiedTopicHeader {
			continue
		}
		for _, field := range r.maskOf(string(h.Value)) {
			if !has[field.String()] {
				has[field.String()] = true
				m = append(m, field)
			}
		}
	}
	return m
}

// withoutCopiedError changes the headers that masking has made.
func withoutCopiedError(r wire.Record) wire.Record {
	for i, h := range r.Headers {
		if string(h.Key) == copiedErrorHeader {
			r.Headers[i].Value = []byte(mask.Placeholder)
		}
	}
	return r
}

// isMasked reports whether a reader sees less of a decoded record than is stored.
func (s *selection) isMasked(i int) bool {
	return s.reader != nil && (s.hidesBatch || s.Error == mask.Placeholder || s.fault == nil && s.anyVersion(i, mask.Shows))
}

// maskRequest hides the key that an audited request searched for. Even its hash would confirm a guess.
func maskRequest(request url.Values) {
	if request.Has(keyHashName) {
		request.Set(keyHashName, mask.Placeholder)
	}
}
