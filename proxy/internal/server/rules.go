package server

import (
	"context"
	"time"

	"github.com/weirmq/weir/dlq/manager"
	"github.com/weirmq/weir/internal/schema"
	"github.com/weirmq/weir/policy"
	"github.com/weirmq/weir/proxy/internal/admission"
)

// lookupPatience is how long the check of a replay waits for a slow schema registry.
const lookupPatience = 5 * time.Second

// ReplayRules lets a replay make the checks on records that a Server with these policies makes.
func ReplayRules(policies *policy.Holder, schemas *schema.Registry) manager.Rules {
	return func(team, client, topic string) manager.RecordCheck {
		return admission.RecordCheck(policies.Load(), schemas.PatientSession(context.Background(), lookupPatience), team, client, topic)
	}
}
