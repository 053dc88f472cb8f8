package produce

import (
	"context"
	"errors"
	"fmt"

	"github.com/weirmq/weir/internal/upstream"
)

// ErrUnreadable says that trying again will not help: the offset is outside the log, or a permission is missing.
var ErrUnreadable = errors.New("the broker refused")

// ReadLog returns a partition's batches from the one that holds offset on. The last may be cut short.
func ReadLog(ctx context.Context, cluster *upstream.Cluster, topic *upstream.Topic, index int32, offset int64) ([]byte, error) {
	records, err := logReader{cluster, topic, index}.fetch(ctx, offset)
	if errors.As(err, new(unknowable)) {
		return nil, fmt.Errorf("%w: %w", ErrUnreadable, err)
	}
	return records, err
}
