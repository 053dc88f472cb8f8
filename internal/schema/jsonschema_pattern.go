package schema

import (
	"regexp"
	"time"

	"github.com/dlclark/regexp2"
	"github.com/santhosh-tekuri/jsonschema/v6"
)

const (
	// maxBacktracking is the time that one record's backtracking patterns may take in all.
	maxBacktracking = 500 * time.Millisecond
	// maxMatchTime is the most that one try at a match counts for, so that a pause of the process condemns no record.
	maxMatchTime = 100 * time.Millisecond
)

// compilePattern prefers Go's engine, whose time is linear. It cannot look ahead or refer back, which serializers' engines can.
// A pattern that neither can read matches anything: to refuse the schema would condemn every record that its serializer has passed.
func (t *jsonType) compilePattern(pattern string) (jsonschema.Regexp, error) {
	if linear, err := regexp.Compile(pattern); err == nil {
		return linear, nil
	}
	if backtracking, err := regexp2.Compile(pattern, regexp2.RE2); err == nil {
		backtracking.MatchTimeout = maxMatchTime
		return backtrackingPattern{backtracking, t}, nil
	}
	return regexp.Compile("")
}

// backtrackingPattern is matched only during a check of its schema, whose time it spends.
type backtrackingPattern struct {
	*regexp2.Regexp
	of *jsonType
}

// MatchString implements jsonschema.Regexp. Once the time is spent, so are the check's steps.
func (p backtrackingPattern) MatchString(text string) bool {
	for p.of.timeLeft > 0 {
		start := time.Now()
		matches, err := p.Regexp.MatchString(text)
		p.of.timeLeft -= min(time.Since(start), maxMatchTime)
		if err == nil {
			return matches
		}
	}
	p.of.stepsLeft = -1
	return false
}
