package decide

import (
	"fmt"
	"maps"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/broker/internal/meta"
)

// maxConfiguredGroups bounds the groups that have settings of their own, which every broker keeps in memory.
const maxConfiguredGroups = 10_000

func (d *Draft) configureGroup(id string, change ConfigChange) *meta.Error {
	if id == "" || len(id) > meta.MaxGroupID || !utf8.ValidString(id) {
		return meta.Errorf(kerr.InvalidRequest, "a group's ID must be text of 1 to %d bytes", meta.MaxGroupID)
	}
	var current meta.Values
	if g := d.img.Groups[id]; g != nil {
		current = g.Overrides
	}
	base := current
	if change.Replace {
		base = nil
	}
	overrides, err := applyEdits(base, change.Edits, func(key string) (*meta.Setting, []meta.Layer, error) {
		s := meta.GroupSettings.Find(key)
		if s == nil {
			return nil, nil, fmt.Errorf("unknown group config name %.100q: docs/look-up/broker-settings.md lists those that Weir obeys", key)
		}
		return s, nil, nil
	})
	switch {
	case err != nil:
		return meta.Errorf(kerr.InvalidConfig, "%v", err)
	case maps.Equal(overrides, current):
		return nil
	case current == nil && len(d.img.Groups)+len(d.delta.Groups) >= maxConfiguredGroups:
		return meta.Errorf(kerr.PolicyViolation, "%d groups have settings, which is the limit: delete those of groups that are gone", maxConfiguredGroups)
	}
	if d.delta.Groups == nil {
		d.delta.Groups = map[string]meta.Values{}
	}
	d.delta.Groups[id] = overrides
	return nil
}
