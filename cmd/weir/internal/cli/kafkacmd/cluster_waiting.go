package kafkacmd

import (
	"maps"
	"slices"

	"github.com/weirmq/weir/cmd/weir/internal/cli/ui"
)

// awaited returns the brokers that are down and that a partition without a leader waits for.
func (p partitionLayout) awaited() []int32 {
	if p.Leader >= 0 {
		return nil
	}
	candidates := slices.Concat(p.Eligible, p.LastKnown)
	return idsLacking(candidates, idsLacking(candidates, p.Offline))
}

// printWayOut tells how partitions that have no leader get one.
func (o *operator) printWayOut(partitions []partitionLayout) {
	waiting, incomplete := map[int32]int{}, 0
	for _, p := range partitions {
		for _, id := range p.awaited() {
			waiting[id]++
		}
		if p.Leader < 0 && len(p.Eligible)+len(p.LastKnown) == 0 {
			incomplete++
		}
	}
	if len(waiting) == 0 && incomplete == 0 {
		return
	}
	o.say("")
	for _, id := range slices.Sorted(maps.Keys(waiting)) {
		o.say("Broker %d is awaited by %s: it may hold acknowledged records that no running broker has.", id, ui.CountOf(waiting[id], "partition"))
	}
	if len(waiting) > 0 {
		o.say("To lose nothing, start it with its data folder. If that is lost for good, start it with an empty one.")
	}
	if incomplete > 0 {
		o.say("No replica is known to be complete for %s.", ui.CountOf(incomplete, "partition"))
	}
	o.say("To go on now from the longest running log, and give up what it lacks: weir cluster elect --unclean --all (or --topic TOPIC)")
}
