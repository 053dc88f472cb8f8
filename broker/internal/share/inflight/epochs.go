package inflight

import (
	"slices"
	"sort"
)

// After an unclean election, new records take the offsets of lost ones. A State that called those offsets done would
// skip them. So it names the leader epochs of the log that it was made from, and each leader keeps only that part of it
// on which its own log agrees.
//
//	the State's log   epoch 1: 0-49   epoch 2: 50-79    start 80
//	the new leader's  epoch 1: 0-99   epoch 3: 100-     start 50: its records from there on are others

// maxEpochs bounds the epochs that a State names.
const maxEpochs = 16

// Epoch is the part of a log that one leader wrote, from First up to End. The present leader's has no end: math.MaxInt64.
type Epoch struct {
	Number     int32
	First, End int64
}

// epochsUpTo returns the last epochs of a log that is cut at end. There is at least one.
func epochsUpTo(log []Epoch, end int64) []Epoch {
	n := max(1, sort.Search(len(log), func(i int) bool { return log[i].First >= end }))
	epochs := slices.Clone(log[max(0, n-maxEpochs):n])
	last := &epochs[len(epochs)-1]
	last.First, last.End = min(last.First, end), min(last.End, end)
	return epochs
}

// agreement returns the offset below which two logs are known to hold the same records.
func agreement(theirs, ours []Epoch) int64 {
	for _, their := range slices.Backward(theirs) {
		i := slices.IndexFunc(ours, func(our Epoch) bool { return our.Number == their.Number })
		if i >= 0 {
			return min(their.End, ours[i].End)
		}
	}
	// No epoch is in both. That is no sign of a difference if theirs hold no record, as after retention, and lie just
	// where ours passes over them. Otherwise the logs may have parted anywhere, and it is better to repeat than to skip.
	oldest, end := theirs[0], theirs[len(theirs)-1].End
	later := slices.IndexFunc(ours, func(our Epoch) bool { return our.Number > oldest.Number })
	if oldest.First == end && later >= 0 && ours[later].First == end {
		return end
	}
	return 0
}
