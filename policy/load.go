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
	// SkipBroken, with Team, makes warnings of the errors in other teams' files. It never passes over what may be a baseline.
	SkipBroken bool
	// Last is the last policy that loaded, if there is one. With it SkipBroken knows a baseline's file whatever has become of it.
	Last *Copy
	// Reading, if set, is told the path of each team file and JSON Schema just before it is read.
	Reading func(path string)
	// Copy, if set, is filled in with what the Set was loaded from.
	Copy *Copy
}

// Load reads a folder of teams' and baselines' files, or a single one. It is all or nothing: an error is a Problems that lists everything
// wrong, warnings included. An empty path gives a Set without rules.
func Load(path string, opts Options) (*Set, error) {
	if path == "" {
		return newLoader(path, nil).finish("")
	}
	if opts.Reading == nil {
		opts.Reading = func(string) {}
	}
	l := newLoader(path, func(schema string) (string, error) {
		opts.Reading(schema)
		return yamlfile.ReadText(schema)
	})
	l.copy = opts.Copy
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
		doc, problems := yamlfile.Open(file)
		switch {
		case isBaselineFile(doc):
			l.addBaselines(doc, problems)
		case doc != nil && file != path && (doc.Has("upstream") || doc.Has("policies")) && !doc.Has("rules"):
			// A proxy.yaml may share the folder.
		case opts.SkipBroken && opts.Team != "" && (doc == nil || doc.Text("team") != opts.Team):
			l.checkOther(file, doc, problems, opts.Last)
		default:
			l.addTeam(doc, problems)
		}
		if l.patterns > maxPatterns {
			l.problems.Errorf(yamlfile.Position{File: file}, "the files up to this one hold more than %d patterns", maxPatterns)
			return nil, l.problems.Sorted()
		}
	}
	if len(files) == 0 {
		l.problems.Warnf(yamlfile.Position{File: path}, "holds no .yaml or .yml file, so all traffic passes unchanged")
	}
	return l.finish(opts.Team)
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
	copy        *Copy // nil: none is made
	teams       []*Team
	baselines   []*Baseline
	patterns    int
	comparisons int
	problems    Problems

	// Under SkipBroken, what the files of other teams are called, and what is wrong with them.
	otherNames  []string
	otherErrors Problems
	otherMasks  []*Rule
	skipped     int
}

func newLoader(path string, readSchema func(path string) (string, error)) *loader {
	return &loader{path: path, schemas: newSchemaCache(readSchema)}
}

// addTeam takes what Open returned for a team's file.
func (l *loader) addTeam(doc *yamlfile.Document, problems Problems) {
	defer func() { l.problems = append(l.problems, problems...) }()
	if doc == nil {
		return
	}
	t := new(Team)
	problems = append(problems, doc.Decode(t.keys().Located(&t.places), yamlfile.Options{})...)
	decoded := !problems.Failed()
	l.patterns += len(t.ClientIDs) + len(t.Principals)
	for _, rule := range t.Rules {
		l.patterns += len(rule.Topics)
		l.compileSchema(rule, &problems)
	}
	if l.patterns > maxPatterns {
		return
	}
	l.findShadowedRules(t)
	findKeywords(t, &problems)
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
	if l.copy != nil && decoded {
		if err := l.copy.addTeam(t, doc); err != nil {
			problems.Errorf(t.places.Of(), "%v", err)
		}
	}
}

func (l *loader) compileSchema(rule *Rule, problems *Problems) {
	if err := rule.Records.compile(l.schemas); err != nil {
		problems.Errorf(rule.places.Of("records.json_schema"), "records.json_schema: %v", err)
	}
}

// checkOther loads a file by itself, so that it uses up none of the limits.
func (l *loader) checkOther(file string, doc *yamlfile.Document, problems Problems, last *Copy) {
	other := newLoader(l.path, l.schemas.read)
	other.addTeam(doc, problems)
	for _, t := range other.teams {
		l.otherNames = append(l.otherNames, t.Name)
	}
	if !other.problems.Failed() {
		l.otherMasks = append(l.otherMasks, maskingRules(other.teams)...)
		return
	}
	failures := slices.DeleteFunc(other.problems, func(p Problem) bool { return p.Warning })
	if mayBeBaseline(file, last) {
		l.problems = append(l.problems, failures...)
		l.problems.Errorf(yamlfile.Position{File: file}, "this file may be meant as a baseline, so it is not passed over; mend it or remove it")
		return
	}
	l.skipped++
	l.otherErrors = append(l.otherErrors, failures...)
	if mayMask(file) {
		l.otherMasks = append(l.otherMasks, maskOfAll())
		l.problems.Warnf(yamlfile.Position{File: file}, "its masks cannot be told, so the read role sees no record's contents until it is mended")
	}
}

// finish makes the checks that need every file.
func (l *loader) finish(team string) (*Set, error) {
	masking := append(maskingRules(l.teams), l.otherMasks...)
	if team == "" {
		l.findConflicts()
	}
	if !l.problems.Failed() {
		l.findRulesBelowBaselines()
	}
	if team != "" {
		l.pin(team)
	}
	if l.problems.Failed() {
		return nil, l.problems.Sorted()
	}
	if l.copy != nil {
		l.copy.Schemas, l.copy.OtherMasks = l.schemas.texts, copyMasks(l.otherMasks)
	}
	s := newSet(l.teams, team != "")
	s.warnings, s.skipped, s.masking = l.problems.Sorted(), l.skipped, masking
	s.baselines = l.baselines
	s.computeHashes()
	return s, nil
}

// pin keeps only the named team.
func (l *loader) pin(name string) {
	names := l.otherNames
	for _, t := range l.teams {
		if t.Name == name {
			l.teams = []*Team{t}
			for _, p := range l.otherErrors {
				l.problems.Warnf(p.Position, "this file is passed over, since team %s has another: %s", name, p.Message)
			}
			return
		}
		names = append(names, t.Name)
	}
	l.problems = append(l.problems, l.otherErrors...) // any of those files may be this team's
	if !l.problems.Failed() {
		l.problems.Errorf(yamlfile.Position{File: l.path}, "no file defines team %q, which this sidecar belongs to%s", name, yamlfile.Suggest(name, names))
	}
}
