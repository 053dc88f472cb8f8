package history

import "slices"

// checkKeys demands that each log ends a key with its last acknowledged value, or with one that got no response and
// so may land at any time. After a forced switch the mirror may put an older value behind it, but not on both clusters.
func (c *checker) checkKeys() {
	type key struct {
		partition
		name string
	}
	var acknowledged []*write
	for _, w := range c.sends {
		if w.send.Key != "" && w.ack != nil {
			acknowledged = append(acknowledged, w)
		}
	}
	if len(acknowledged) == 0 {
		return
	}
	ends := map[key][]*Event{} // one for each cluster that has the key
	for in, records := range c.logs {
		seen := map[string]bool{}
		for _, e := range slices.Backward(records) {
			if send := c.writes[e.Value].send; send != nil && !seen[send.Key] {
				seen[send.Key] = true
				ends[key{in.partition, send.Key}] = append(ends[key{in.partition, send.Key}], e)
			}
		}
	}
	judged := map[key]bool{}
	for _, last := range slices.Backward(acknowledged) {
		if k := (key{last.send.partition(), last.send.Key}); !judged[k] {
			judged[k] = true
			c.checkKey(last, ends[k])
		}
	}
}

func (c *checker) checkKey(last *write, ends []*Event) {
	found := false
	for _, e := range ends {
		switch w := c.writes[e.Value]; {
		case w == last || w.ack == nil:
			found = true
		case !e.Copy || !c.switches.forcedBetween(w.send, last.ack):
			c.report(StaleKey, e, "%q was acknowledged later, %v into the run", last.send.Value, last.ack.At)
			return
		}
	}
	if !found {
		c.report(StaleKey, last.send, "no log ends the key %q with it", last.send.Key)
	}
}
