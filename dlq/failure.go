package dlq

// Failure is a service's report that it could not handle a record.
type Failure struct {
	Group     string `json:"group"`
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Offset    int64  `json:"offset"`
	Error     string `json:"error"`
	// Attempts and ClientID are optional. The client ID chooses the team, as it does for a write.
	Attempts int32  `json:"attempts"`
	ClientID string `json:"client_id"`
	// Principal is as whom the record is read. Only a sidecar whose clients act as themselves needs it.
	Principal string `json:"principal,omitempty"`
}
