package policy

import (
	"slices"
	"strings"
)

// Setting is one value of a rule, and where it came from: a position in a file, "preset NAME" or "default".
type Setting struct {
	Key    string `json:"key"`
	Value  string `json:"value"`
	Origin string `json:"origin"`
}

// Settings lists every key of the rule in the format's order. A group of keys that is not in use is one line, "off".
func (r *Rule) Settings() []Setting {
	off := map[string]bool{
		"require":          r.Require == Require{},
		"max_record_bytes": r.MaxRecordBytes == 0,
		"records":          !r.Records.Any(),
		"dedupe":           r.Dedupe == nil,
		"rate":             r.Rate == Rate{},
		"notify":           r.Notify == nil,
		"consumer":         r.Consumer == nil,
	}
	var settings []Setting
	r.keys().Walk(func(key, value string) {
		if group, _, _ := strings.Cut(key, "."); off[group] {
			key, value = group, "off"
		}
		if value == "" || key != "acks" && (value == "0" || value == "0B") {
			value = "off"
		}
		settings = append(settings, Setting{key, value, r.origin(key)})
	})
	return slices.Compact(settings)
}

func (r *Rule) origin(key string) string {
	switch {
	case r.places.Has(key):
		return r.places.Of(key).String()
	case slices.Contains(presets[r.Preset].sets, key):
		return "preset " + r.Preset
	}
	return "default"
}
