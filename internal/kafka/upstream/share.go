package upstream

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"slices"
	"time"
)

// learnt says when the cluster first told what is now known of a topic, and of its settings.
type learnt struct {
	Learnt         int64 `json:"learnt,omitempty"`
	SettingsLearnt int64 `json:"settings_learnt,omitempty"`
}

// lastShare is the revision of the memory that was last merged into the shared copy, and when.
type lastShare struct {
	revision uint64
	at       time.Time
}

// share merges the memory into the shared copy, and reports whether that is recent enough.
// Of two sidecars that do so at once, one's news may be missing there until it next has some.
func (c *Cluster) share(last *lastShare) bool {
	// Leaders move when a broker fails. A fleet must not all read the copy then, when its records need the store.
	onlyMoved := c.memory.reshapedAt.Load() <= last.revision && time.Since(last.at) < surveyInterval
	if c.opts.Shared == nil || onlyMoved {
		return true
	}
	if c.identity.stored.unread.Load() { // the copy may be all that names the namespace's cluster
		return false
	}
	own, latest := c.memory.snapshot(c.opts.Seeds, last.revision)
	if own == nil {
		return true
	}
	ctx, cancel := context.WithTimeout(c.ctx, sharedTimeout)
	defer cancel()
	if err := c.mergeIntoShared(ctx, own); err != nil {
		c.log.Debug("cannot share the cluster's metadata", "error", err)
		return false
	}
	*last = lastShare{latest, time.Now()}
	return true
}

func (c *Cluster) mergeIntoShared(ctx context.Context, own *saved) error {
	data, err := c.opts.Shared.Load(ctx)
	if err != nil {
		return err
	}
	shared, err := decodeSaved(data)
	if errors.Is(err, errFutureFormat) {
		c.noisy.Warn("not sharing the cluster's metadata, since a newer release of Weir has written the shared copy")
		return nil
	}
	if err != nil { // there is none, or it is damaged
		return c.opts.Shared.Save(ctx, own.encode())
	}
	merged := merge(shared, own)
	if !c.isRoot() && own.Heard >= shared.Heard { // merging would bring back the topics and rights that the principal has lost
		merged = own
	} else if !c.isRoot() {
		return nil
	}
	// A whole fleet learns the same news, and only the first has to write it.
	if !reflect.DeepEqual(merged.facts(), shared.facts()) {
		return c.opts.Shared.Save(ctx, merged.encode())
	}
	return nil
}

// merge takes the later news from two copies of the memory, for each topic apart.
func merge(older, newer *saved) *saved {
	if older.Heard > newer.Heard {
		older, newer = newer, older
	}
	if older.ClusterID != newer.ClusterID {
		return newer
	}
	merged := *newer
	merged.Topics, merged.Surveyed = nil, max(older.Surveyed, newer.Surveyed)
	unmatched := make(map[string]savedTopic, len(older.Topics))
	for _, t := range older.Topics {
		unmatched[t.Name] = t
	}
	// A topic that one copy lacks was deleted, if that copy has seen all topics since.
	for _, t := range newer.Topics {
		if other, both := unmatched[t.Name]; both {
			merged.Topics = append(merged.Topics, mergeTopic(other, t))
			delete(unmatched, t.Name)
		} else if t.Learnt >= older.Surveyed {
			merged.Topics = append(merged.Topics, t)
		}
	}
	for _, t := range unmatched {
		if t.Learnt >= newer.Surveyed {
			merged.Topics = append(merged.Topics, t)
		}
	}
	return &merged
}

func mergeTopic(older, newer savedTopic) savedTopic {
	if older.Learnt > newer.Learnt {
		older, newer = newer, older
	}
	if older.ID == newer.ID && (newer.Settings == nil || older.SettingsLearnt > newer.SettingsLearnt) {
		newer.Settings, newer.SettingsLearnt = older.Settings, older.SettingsLearnt
	}
	return newer
}

// facts is the copy in one order, without its times and without the controller, which serves only as a hint.
func (s *saved) facts() saved {
	facts := *s
	facts.Heard, facts.Surveyed, facts.Controller = 0, 0, 0
	facts.Brokers = slices.SortedFunc(slices.Values(s.Brokers), func(a, b savedBroker) int { return cmp.Compare(a.ID, b.ID) })
	facts.Topics = slices.SortedFunc(slices.Values(s.Topics), func(a, b savedTopic) int { return cmp.Compare(a.Name, b.Name) })
	for i := range facts.Topics {
		facts.Topics[i].learnt = learnt{}
	}
	return facts
}
