package produce

import (
	"container/heap"
	"sync"
	"time"
)

// clock wakes the owners, one after another. With a timer each, a deadline that thousands
// of partitions share would start as many goroutines. Its lock is taken after a host's.
type clock struct {
	mu     sync.Mutex
	alarms alarms
	timer  *time.Timer
}

// alarm is a host's place on the clock, whose lock guards it.
type alarm struct {
	host  *host
	at    time.Time
	set   bool
	index int
}

// WakeAt only ever moves the alarm closer, so the healthy path sets it once per deadline, not once per batch.
func (h *host) WakeAt(t time.Time) {
	if h.wakeAt.IsZero() || t.Before(h.wakeAt) {
		h.wakeAt = t
		h.engine.clock.set(&h.alarm, t)
	}
}

func (h *host) wake() {
	h.wakeAt = time.Time{}
	h.owner.Step()
}

func (c *clock) set(a *alarm, at time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	a.at = at
	if a.set {
		heap.Fix(&c.alarms, a.index)
	} else {
		heap.Push(&c.alarms, a)
	}
	switch {
	case c.timer == nil:
		c.timer = time.AfterFunc(time.Until(at), c.ring)
	case a.index == 0:
		c.timer.Reset(time.Until(at))
	}
}

func (c *clock) cancel(a *alarm) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if a.set {
		heap.Remove(&c.alarms, a.index)
	}
}

func (c *clock) ring() {
	for h := c.nextDue(); h != nil; h = c.nextDue() {
		h.run(h.wake)
	}
}

// nextDue returns nil if no alarm is due, and then sets the timer for the next.
func (c *clock) nextDue() *host {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.alarms) == 0 {
		return nil
	}
	if wait := time.Until(c.alarms[0].at); wait > 0 {
		c.timer.Reset(wait)
		return nil
	}
	return heap.Pop(&c.alarms).(*alarm).host
}

// alarms is a heap, the earliest first.
type alarms []*alarm

func (s alarms) Len() int           { return len(s) }
func (s alarms) Less(i, j int) bool { return s[i].at.Before(s[j].at) }

func (s alarms) Swap(i, j int) {
	s[i], s[j] = s[j], s[i]
	s[i].index, s[j].index = i, j
}

func (s *alarms) Push(x any) {
	a := x.(*alarm)
	a.set, a.index = true, len(*s)
	*s = append(*s, a)
}

func (s *alarms) Pop() any {
	last := len(*s) - 1
	a := (*s)[last]
	(*s)[last], *s = nil, (*s)[:last]
	a.set = false
	return a
}
