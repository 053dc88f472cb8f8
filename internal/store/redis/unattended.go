package redis

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	goredis "github.com/redis/go-redis/v9"
)

// Unattended counts, by namespace, the records in the outboxes of one server's namespaces in which no sidecar has a lease.
// Nobody delivers or reports those until a sidecar comes. A namespace that cannot be read is named in the error, and the others
// are still counted. Without any counts the result is nil.
func Unattended(ctx context.Context, server *goredis.Client) (map[string]int64, error) {
	now, err := server.Time(ctx).Result()
	if err != nil {
		return nil, err
	}
	const prefix, suffix = "weir:{", "}:boxes"
	records := map[string]int64{}
	var problems []error
	keys := server.Scan(ctx, 0, prefix+"*"+suffix, readEntries).Iterator()
	for key := range keys.Vals(ctx) {
		namespace := strings.TrimSuffix(strings.TrimPrefix(key, prefix), suffix)
		leases, err := server.ZCount(ctx, prefix+namespace+"}:leases", strconv.FormatInt(now.UnixMilli(), 10), "+inf").Result()
		if err == nil && leases == 0 {
			records[namespace], err = countRecords(ctx, server, key)
		}
		if err != nil {
			problems = append(problems, fmt.Errorf("the store %q: %w", namespace, err))
		}
	}
	if err := errors.Join(keys.Err(), ctx.Err()); err != nil {
		return nil, err
	}
	return records, errors.Join(problems...)
}

func countRecords(ctx context.Context, server *goredis.Client, boxesKey string) (records int64, err error) {
	boxes, err := server.HVals(ctx, boxesKey).Result()
	if err != nil {
		return 0, err
	}
	backlogs, err := decodeBacklogs(boxes)
	for _, backlog := range backlogs {
		records += backlog.Records
	}
	return records, err
}
