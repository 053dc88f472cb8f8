package policy

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/weirmq/weir/internal/yamlfile"
)

const (
	maxTeams    = 2000
	maxPatterns = 50_000 // in all files together
)

// Problem is one error or warning, with its file, line and column.
type Problem = yamlfile.Problem

// Problems is the error that Load returns. It prints one problem a line.
type Problems = yamlfile.Problems

// Options adjust Load.
type Options struct {
	// Team, if set, is the team that every client belongs to. Other teams' files are checked, but not applied.
	Team string
	// Reading, if set, is told the path of each team file and JSON Schema just before it is read.
	Reading func(path string)
}

// Load reads a folder of team files, or a single one. It is all or nothing: an error is a Problems that lists everything
// wrong, warnings included. An empty path gives a Set without rules.
func Load(path string, opts Options) (*Set, error) {
	if path == "" {
		return new(Set), nil
	}
	if opts.Reading == nil {
		opts.Reading = func(string) {}
	}
	l := loader{path: path, schemas: newSchemaCache(opts.Reading)}
	files, err := Files(path)
	if pathErr := (*fs.PathError)(nil); errors.As(err, &pathErr) {
		l.problems.Errorf(yamlfile.Position{File: path}, "the policies cannot be read: %v", pathErr.Err)
		return nil, l.problems
	}
	if len(files) > maxTeams {
		l.problems.Errorf(yamlfile.Position{File: path}, "holds more than %d team files", maxTeams)
		return nil, l.problems
	}
	for _, file := range files {
		opts.Reading(file)
		if l.loadTeam(file); l.patterns > maxPatterns {
			l.problems.Errorf(yamlfile.Position{File: file}, "the files up to this one hold more than %d patterns", maxPatterns)
			return nil, l.problems.Sorted()
		}
	}
	if len(files) == 0 {
		l.problems.Warnf(yamlfile.Position{File: path}, "holds no .yaml or .yml file, so all traffic passes unchanged")
	}
	if opts.Team == "" {
		l.findConflicts()
	} else {
		l.pin(opts.Team)
	}
	if l.problems.Failed() {
		return nil, l.problems.Sorted()
	}
	s := newSet(l.teams, opts.Team != "")
	s.warnings = l.problems.Sorted()
	return s, nil
}

// Files lists the team files at path. Hidden files, editors' backups, other extensions and subfolders, such as a
// ConfigMap's ..data, are passed over.
func Files(path string) ([]string, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.IsDir() {
		return []string{path}, nil
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return nil, err
	}
	var files []string
	for _, entry := range entries {
		name := strings.ToLower(entry.Name())
		ext := filepath.Ext(name)
		if ext != ".yaml" && ext != ".yml" || strings.ContainsAny(name[:1], ".#~") || strings.TrimSuffix(name, ext) == "kustomization" {
			continue
		}
		// A link that leads nowhere stays in the list, to be reported.
		file := filepath.Join(path, entry.Name())
		if info, err := os.Stat(file); err != nil || info.Mode().IsRegular() {
			files = append(files, file)
		}
	}
	return files, nil
}

type loader struct {
	path        string
	schemas     *schemaCache
	teams       []*Team
	patterns    int
	comparisons int
	problems    Problems
}

func (l *loader) loadTeam(file string) {
	doc, problems := yamlfile.Open(file)
	defer func() { l.problems = append(l.problems, problems...) }()
	if doc == nil || file != l.path && (doc.Has("upstream") || doc.Has("policies")) && !doc.Has("rules") {
		return // a proxy.yaml may share the folder
	}
	t := new(Team)
	problems = append(problems, doc.Decode(t.keys().Located(&t.places), yamlfile.Options{})...)
	decoded := !problems.Failed()
	l.patterns += len(t.ClientIDs) + len(t.Principals)
	for _, rule := range t.Rules {
		l.patterns += len(rule.Topics)
		if err := rule.Records.compile(l.schemas); err != nil {
			problems.Errorf(rule.places.Of("records.json_schema"), "records.json_schema: %v", err)
		}
	}
	if l.patterns > maxPatterns {
		return
	}
	l.findShadowedRules(t)
	if decoded { // a value that failed to load would contradict others for no reason
		for _, rule := range t.Rules {
			findContradictions(rule, &problems)
		}
	}
	if t.Name == "" {
		return
	}
	if i := slices.IndexFunc(l.teams, func(other *Team) bool { return other.Name == t.Name }); i >= 0 {
		problems.Errorf(t.places.Of("team"), "team %q is also defined at %s; a team has one file", t.Name, l.teams[i].places.Of("team"))
		return
	}
	l.teams = append(l.teams, t)
}

// pin keeps only the named team.
func (l *loader) pin(name string) {
	var names []string
	for _, t := range l.teams {
		if t.Name == name {
			l.teams = []*Team{t}
			return
		}
		names = append(names, t.Name)
	}
	if !l.problems.Failed() {
		l.problems.Errorf(yamlfile.Position{File: l.path}, "no file defines team %q, which this sidecar belongs to%s", name, yamlfile.Suggest(name, names))
	}
}
