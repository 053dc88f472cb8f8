package proxy

// recordsInDoubt counts the dead letters that a switch has left in doubt.
func (s *Sidecar) recordsInDoubt() int64 { return s.inDoubt.Load() }
