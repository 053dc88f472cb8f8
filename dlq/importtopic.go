package dlq

import (
	"context"
	"errors"
	"net/url"

	"github.com/weirmq/weir/dlq/internal/input"
)

// TopicImportOptions say which dead-letter topic to take in.
type TopicImportOptions struct {
	Topic string
	// Principal is as whom the topic is read and its records are replayed, where clients act as themselves.
	Principal string
	DryRun    bool
}

// Query spells the options as the admin API takes them.
func (o TopicImportOptions) Query() url.Values {
	q := url.Values{"topic": {o.Topic}}
	if o.Principal != "" {
		q.Set("principal", o.Principal)
	}
	if o.DryRun {
		q.Set("dry_run", "true")
	}
	return q
}

// TopicImportResult counts the records that were new in a dead-letter topic.
type TopicImportResult struct {
	Added int64 `json:"added"`
	// WithoutOrigin counts those of the added whose headers name no topic. They are filed under the dead-letter topic.
	WithoutOrigin int64 `json:"without_origin,omitempty"`
	// InDoubt counts those of the added that may have been taken in and replayed before, by another way,
	// or that may not be the record to which their dead letter points.
	InDoubt int64 `json:"in_doubt,omitempty"`
	// Known counts copies of dead letters that the store holds itself. They are left out.
	Known int64 `json:"known,omitempty"`
	// Gone counts the records that only point to an original which is no longer in its topic. They are left out.
	Gone int64 `json:"gone,omitempty"`
}

// ImportTopic makes dead letters of the records in a dead-letter topic of Spring Kafka, Kafka Connect, Kafka Streams
// or a share group. The store remembers how far it has read, so the client must have only one.
func (c *Client) ImportTopic(ctx context.Context, options TopicImportOptions) (TopicImportResult, error) {
	fl, err := c.connect(ctx)
	switch {
	case err != nil:
		return TopicImportResult{}, err
	case !fl.whole():
		return TopicImportResult{}, fl.abort(errors.New("nothing was imported: a sidecar that cannot be reached may have read this topic before"))
	case len(fl.stores) > 1:
		return TopicImportResult{}, input.BadRequest("these sidecars have %d stores, and each would take in the whole topic; name one sidecar, and the same each time", len(fl.stores))
	}
	return fl.stores[0].ImportTopic(ctx, options)
}
