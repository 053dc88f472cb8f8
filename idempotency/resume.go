package idempotency

import "time"

// Resume ends the pause after a failure, because its cause has gone. The next Step acts on that.
func (l *Lane) Resume() {
	if len(l.queue) > 0 {
		l.queue[0].retryAt = time.Time{}
	}
}
