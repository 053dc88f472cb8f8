package standby

import "sync"

// After a switch, a transactional client sees a producer ID that names the decision under which it was issued:
//
//	0 0 | cut | decision's number, 11 bits | the cluster's ID, 50 bits
//
// Kafka counts from 0, so its IDs fit, and a sidecar needs no memory of them. Those of a cluster that draws them at random are
// cut, and remembered for this run. A client whose ID has been forgotten aborts once, as after a switch.
const (
	producerIDBits = 50
	producerIDMask = 1<<producerIDBits - 1
	cutProducerID  = 1 << 61
	maxCutIDs      = 1 << 16
)

// cutIDs has the real IDs by the shown ones.
type cutIDs struct {
	mu   sync.Mutex
	real map[int64]int64
}

// ShowProducerID returns a transactional producer's ID as its client sees it.
func (s *State) ShowProducerID(real int64) int64 {
	if s.Number == 0 {
		return real
	}
	shown := s.Number<<producerIDBits | real&producerIDMask
	if real <= producerIDMask {
		return shown
	}
	s.cut.mu.Lock()
	defer s.cut.mu.Unlock()
	if s.cut.real == nil || len(s.cut.real) == maxCutIDs {
		s.cut.real = map[int64]int64{}
	}
	s.cut.real[shown|cutProducerID] = real
	return shown | cutProducerID
}

// RealProducerID is the inverse of ShowProducerID. current is false for an ID that was issued under another decision.
func (s *State) RealProducerID(shown int64) (real int64, current bool) {
	switch {
	case s.Number == 0 || shown < 0:
		return shown, true
	case shown&cutProducerID == 0:
		return shown & producerIDMask, shown>>producerIDBits == s.Number
	}
	s.cut.mu.Lock()
	defer s.cut.mu.Unlock()
	real, current = s.cut.real[shown]
	return real, current
}

// FormerProducerID returns the other cluster's ID, if shown was issued under the decision before this one and was not cut.
func (s *State) FormerProducerID(shown int64) (real int64, ok bool) {
	return shown & producerIDMask, shown >= 0 && shown>>producerIDBits == s.Number-1
}
