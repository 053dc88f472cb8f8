package dlq

import (
	"net/url"
	"time"
)

// MaxAuditedRecords is the most records that an AuditEntry lists. AuditedRecords has them all.
const MaxAuditedRecords = 1000

// AuditEntry is one change that an operator made, or one look at records' contents.
type AuditEntry struct {
	ID   SourceID  `json:"id,omitzero"`
	Time time.Time `json:"time"`
	// Actor describes the caller in words. User is the name that its token proves, and Claimed one that it only gave itself.
	Actor   string     `json:"actor"`
	User    string     `json:"user,omitempty"`
	Claimed string     `json:"claimed,omitempty"`
	Action  string     `json:"action"`
	Request url.Values `json:"request"`
	// Outcome is empty while the action runs, and stays so if its sidecar is killed.
	Outcome string `json:"outcome"`
	Error   string `json:"error,omitempty"`
	// Records names the first of the records that were changed or seen. MoreRecords says that there are others.
	Records     []RecordID `json:"records,omitempty"`
	MoreRecords bool       `json:"more_records,omitempty"`
	// Topics are those of the records, in order of name. An action that never ended has none.
	Topics []string `json:"topics,omitempty"`
	// Sidecar is set by a Client that has several.
	Sidecar string `json:"sidecar,omitempty"`
}
