package bolt

import "sync"

// scratch lends out slices that last for one commit. A replay would otherwise allocate kilobytes of them for each entry.
type scratch[T any] struct{ pool sync.Pool }

var (
	storedScratch scratch[stored]
	editScratch   scratch[edit]
)

// take returns an empty slice, for give to take back.
func (s *scratch[T]) take() *[]T {
	if lent, ok := s.pool.Get().(*[]T); ok {
		return lent
	}
	return new([]T)
}

func (s *scratch[T]) give(lent *[]T) {
	clear(*lent)
	*lent = (*lent)[:0]
	s.pool.Put(lent)
}
