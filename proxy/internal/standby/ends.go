package standby

import (
	"context"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/internal/kafka/upstream"
)

// targetEnds returns where each partition of a cluster ends.
func targetEnds(ctx context.Context, cluster *upstream.Cluster) (map[string][]int64, error) {
	if _, err := cluster.Metadata(ctx, &kmsg.MetadataRequest{}); err != nil {
		return nil, err
	}
	ends := map[string][]int64{}
	for _, t := range cluster.Topics() {
		if t.Internal || strings.HasPrefix(t.Name, DecisionsTopic) {
			continue
		}
		for i := range t.Partitions {
			end, err := cluster.ListOffset(ctx, t, int32(i), latestOffset)
			if err != nil {
				return nil, fmt.Errorf("partition %d of %s: %w", i, t.Name, err)
			}
			ends[t.Name] = append(ends[t.Name], end)
		}
	}
	return ends, nil
}
