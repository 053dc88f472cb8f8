package upstream

import (
	"cmp"
	"context"
)

type clientIDKey struct{}

// WithClientID makes the requests that are sent under ctx bear a client's ID, also those that set up a connection.
// A cluster picks quotas by it, and some pick the zone of the brokers that they list.
func WithClientID(ctx context.Context, id string) context.Context {
	return context.WithValue(ctx, clientIDKey{}, id)
}

func clientIDOf(ctx context.Context) string {
	id, _ := ctx.Value(clientIDKey{}).(string)
	return cmp.Or(id, OwnClientID)
}

// forWriters is for the requests that find and reach the leaders to which batches go. They serve
// all clients that write, and bear the ID of the latest.
func (r *router) forWriters(ctx context.Context) context.Context {
	r.mu.Lock()
	defer r.mu.Unlock()
	return WithClientID(ctx, r.lastClient)
}
