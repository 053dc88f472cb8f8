package partition

// Awaited lets the outbox know of a lane that has called Blocked.
func (h *host) Awaited() bool { return h.owner.blocked }
