package policy

import (
	"cmp"
	"slices"
	"strings"
)

// Setting is one value of a rule, and where it came from: a position in a file, "baseline POSITION", "preset NAME" or "default".
type Setting struct {
	Key    string `json:"key"`
	Value  string `json:"value"`
	Origin string `json:"origin"`
	// Overrides is what the team asked for and where, if a baseline demands more.
	Overrides string `json:"overrides,omitempty"`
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
		if key != "acks" {
			value = offIfZero(value)
		}
		raised := r.fromBaselines[key]
		if group, _, _ := strings.Cut(key, "."); r.BaselineOnly && raised.Origin == "" && !slices.Contains(demandKeys, group) {
			return // only a team sets it
		}
		settings = append(settings, Setting{key, cmp.Or(raised.Value, value), cmp.Or(raised.Origin, r.origin(key)), raised.Overrides})
	})
	return slices.Compact(settings)
}

func offIfZero(value string) string {
	if value == "" || value == "0" || value == "0B" {
		return "off"
	}
	return value
}

func (r *Rule) origin(key string) string {
	switch {
	case r.places.Has(key):
		return r.places.Of(key).String()
	case key == "records.schema.value" && r.Records.Schema.Value != "" && r.places.Has("records.schema"): // the short form
		return r.places.Of("records.schema").String()
	case slices.Contains(presets[r.Preset].sets, key):
		return "preset " + r.Preset
	}
	return "default"
}
