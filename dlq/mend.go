package dlq

import (
	"encoding/json"
	"errors"
)

// ErrChanged says that a record is no longer the dead letter that a Mend was made for.
var ErrChanged = errors.New("the record has changed")

// Mend is a change to one dead letter. What it leaves out keeps its bytes.
type Mend struct {
	// Key and Value are spelled as Data is. They are raw to tell null from absent.
	Key     json.RawMessage `json:"key,omitempty"`
	Value   json.RawMessage `json:"value,omitempty"`
	Headers *[]Header       `json:"headers,omitempty"`
	// KeyJSON and ValueJSON are encoded by the part's schema. They are strings, since a browser would round their large numbers.
	KeyJSON   *string `json:"key_json,omitempty"`
	ValueJSON *string `json:"value_json,omitempty"`
}

// MendOptions say what a Mend was made for, and whether it is saved.
type MendOptions struct {
	// Revision is that of the record as its editor saw it. Only a dry run may leave it out.
	Revision string
	DryRun   bool
}

// Mended is a dead letter as a Mend leaves it, or would.
type Mended struct {
	// Revision is that of the record that the Mend was applied to.
	Revision string   `json:"revision"`
	Changed  bool     `json:"changed"`
	Topic    string   `json:"topic"`
	Key      Data     `json:"key"`
	Value    Data     `json:"value"`
	Headers  []Header `json:"headers"`
	// KeyJSON and ValueJSON are what the parts' schemas decode.
	KeyJSON   string `json:"key_json,omitempty"`
	ValueJSON string `json:"value_json,omitempty"`
	// Check is what the rule in force makes of the record: passes, fails, unknown, or none if it checks no records. Why has the cause.
	Check string `json:"check"`
	Why   string `json:"why,omitempty"`
	// Unversioned says that the store has format 1, and keeps no earlier version.
	Unversioned bool `json:"unversioned,omitempty"`
}
