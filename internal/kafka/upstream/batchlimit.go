package upstream

const maxBatchConfig = "max.message.bytes"

// KnownBatchLimit returns the size of the largest batch that a topic takes, or 0 if the cluster has not told. It never waits.
func (c *Cluster) KnownBatchLimit(name string) int {
	c.memory.mu.RLock()
	defer c.memory.mu.RUnlock()
	return c.memory.settings[name].MaxBatchBytes
}
