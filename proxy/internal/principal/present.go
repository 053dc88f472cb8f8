package principal

// CanPresent reports whether the sidecar has anything to present to the cluster for a principal. It does no I/O but a
// look at the users file, and keeps no principal in memory.
func (r *Registry) CanPresent(name string) bool {
	r.mu.RLock()
	p := r.principals[name]
	revealed := p != nil && len(p.secrets) > 0
	r.mu.RUnlock()
	credentials := &r.opts.Credentials
	return revealed || credentials.Configured[name] != nil || credentials.AsClient && len(r.listedUsers()[name]) > 0
}
