package dlq

// The admin API's routes for stored records.
const (
	StorePath       = "/api/v1/dlq/store"
	StatsPath       = "/api/v1/dlq/stats"
	RecordsPath     = "/api/v1/dlq/records"
	ExportPath      = "/api/v1/dlq/export"
	ImportPath      = "/api/v1/dlq/import"
	ReplayPath      = "/api/v1/dlq/replay"
	PurgePath       = "/api/v1/dlq/purge"
	StopPath        = "/api/v1/dlq/stop"
	VerifyPath      = "/api/v1/dlq/verify"
	ImportTopicPath = "/api/v1/dlq/import-topic"
	AuditPath       = "/api/v1/dlq/audit"
)

// ProgressLine is a line in the response to a replay or a purge. The last one has Finished set.
type ProgressLine struct {
	Progress
	// Job names the running replay or purge at StopPath.
	Job      string `json:"job,omitempty"`
	Finished bool   `json:"finished"`
	// Stopped says that a call to StopPath ended it. Error is then set too.
	Stopped bool   `json:"stopped,omitempty"`
	Error   string `json:"error,omitempty"`
}

// AuditLog is the response at AuditPath.
type AuditLog struct {
	Entries []AuditEntry `json:"entries"`
}

// VerifyLine is a line in the response at VerifyPath. The last one has Summary or Error set.
type VerifyLine struct {
	Record  *Finding      `json:"record,omitempty"`
	Summary *Verification `json:"summary,omitempty"`
	Error   string        `json:"error,omitempty"`
}
