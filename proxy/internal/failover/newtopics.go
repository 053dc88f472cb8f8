package failover

import (
	"context"
	"fmt"
	"maps"
	"slices"
)

// watchNewPartitions has the mirror watch the partitions that have come to be on both clusters since the checks.
// Its error names those that the source has gained since then, with records, and that the target still lacks.
func (c *checker) watchNewPartitions(ctx context.Context, copies *mirror) error {
	source, err := c.listTopics(ctx, c.source, sourceTimeout)
	if err != nil {
		return err
	}
	target, err := c.listTopics(ctx, c.target, sourceTimeout)
	if err != nil {
		return err
	}
	watched := map[partition]bool{}
	var both, lacking []partition
	for _, p := range copies.partitions {
		watched[p] = true
	}
	for _, name := range slices.Sorted(maps.Keys(source)) {
		for index := range len(source[name].Partitions) {
			switch p := (partition{name, int32(index)}); {
			case watched[p]:
			case index < len(target[name].Partitions):
				both = append(both, p)
			case index >= len(c.sourceTopics[name].Partitions): // the checks have reported the others
				lacking = append(lacking, p)
			}
		}
	}
	copies.partitions = slices.Concat(copies.partitions, both)
	ends, err := listOffsets(ctx, c.source, lacking, latestOffset)
	if err != nil {
		return err
	}
	var names []string
	for _, p := range lacking {
		if ends[p] > 0 {
			names = append(names, p.String())
		}
	}
	if len(names) > 0 {
		return fmt.Errorf("the %s lacks %s", c.Side, some(names))
	}
	return nil
}
