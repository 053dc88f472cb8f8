package policy

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

// Hash names what the Set does, in 16 hex digits. Comments, layout, spellings, presets, the names of files, their folder and
// the order of a list of names make no difference. Under Options.Team it covers the baselines and that team, and of the other
// teams only their masks.
func (s *Set) Hash() string { return s.hash }

// BaselineHash is Hash for the baselines alone, and so does not depend on Options.Team. It is "" if there are none.
func (s *Set) BaselineHash() string { return s.baselineHash }

func (s *Set) computeHashes() {
	var baselines, teams, masks []string
	for _, b := range s.baselines {
		baselines = append(baselines, hashList(b.Rule.hash(), hashGlobs(b.Except)))
	}
	if baselines != nil {
		s.baselineHash = hashSet(baselines)
	}
	for _, team := range s.teams {
		parts := []string{team.Name}
		if !s.pinned {
			parts = append(parts, hashGlobs(team.ClientIDs), hashGlobs(team.Principals))
		}
		for _, rule := range team.Rules {
			parts = append(parts, rule.hash())
		}
		teams = append(teams, hashList(parts...))
	}
	for _, rule := range s.masking {
		masks = append(masks, hashList(hashGlobs(rule.Topics), rule.hashMask()))
	}
	s.hash = hashList(s.baselineHash, hashSet(teams), hashSet(masks))
}

// hash takes each key from the format's table, so a new key counts without a line here.
func (r *Rule) hash() string {
	var parts []string
	r.keys().Walk(func(key, value string) {
		switch key {
		case "preset": // its values are in the other keys
			return
		case "topics":
			value = hashGlobs(r.Topics)
		case "mask":
			value = r.hashMask()
		case "records.require_headers":
			value = hashSet(r.Records.RequireHeaders)
		case "records.require_json":
			value = fmt.Sprint(r.Records.ChecksJSON())
		case "records.json_schema":
			value = r.Records.schemaHash
		case "notify.url":
			if r.Notify != nil {
				value = r.WebhookID()
			}
		case "notify.secret_file":
			value = filepath.Base(value)
		case "consumer.groups":
			if r.Consumer != nil {
				value = hashGlobs(r.Consumer.Groups)
			}
		}
		parts = append(parts, key, value)
	})
	return hashList(parts...)
}

func (r *Rule) hashMask() string {
	fields := make([]string, len(r.Mask))
	for i, field := range r.Mask {
		fields[i] = field.Canonical()
	}
	return hashSet(fields)
}

// hashGlobs goes by what each step matches, so that '**' is '*' and '[cba]' is '[a-c]'.
func hashGlobs(globs []Glob) string {
	patterns := make([]string, len(globs))
	for i := range globs {
		var pattern []byte
		for j := range globs[i].steps() {
			pattern = globs[i].step(j).appendTo(pattern)
		}
		patterns[i] = string(pattern)
	}
	return hashSet(patterns)
}

// hashSet ignores order and repeats.
func hashSet(items []string) string {
	return hashList(slices.Compact(slices.Sorted(slices.Values(items)))...)
}

func hashList(items ...string) string {
	var all strings.Builder
	for _, item := range items {
		fmt.Fprintf(&all, "%d:%s", len(item), item)
	}
	sum := sha256.Sum256([]byte(all.String()))
	return hex.EncodeToString(sum[:8])
}
