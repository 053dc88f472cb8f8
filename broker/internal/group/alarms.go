package group

import (
	"container/heap"
	"time"
)

// deadlineIn returns the time d from now, and sees to it that the group gets a tick by then.
func (g *group) deadlineIn(d time.Duration) time.Time {
	at := g.now().Add(max(d, time.Millisecond))
	g.wakeBy(at)
	return at
}

// passed reports whether a deadline is set and has come. One that lies ahead gets its tick.
func (g *group) passed(deadline time.Time) bool {
	if deadline.IsZero() {
		return false
	}
	if deadline.After(g.now()) {
		g.wakeBy(deadline)
		return false
	}
	return true
}

func (g *group) wakeBy(at time.Time) {
	switch {
	case g.alarm.IsZero():
		g.alarm = at
		heap.Push(&g.alarms, g)
	case at.Before(g.alarm):
		g.alarm = at
		heap.Fix(&g.alarms, g.alarmIndex)
	}
}

// alarmHeap orders groups by alarm.
type alarmHeap []*group

func (h alarmHeap) Len() int           { return len(h) }
func (h alarmHeap) Less(i, j int) bool { return h[i].alarm.Before(h[j].alarm) }

func (h alarmHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].alarmIndex, h[j].alarmIndex = i, j
}

func (h *alarmHeap) Push(x any) {
	g, _ := x.(*group)
	g.alarmIndex = len(*h)
	*h = append(*h, g)
}

func (h *alarmHeap) Pop() any {
	last := len(*h) - 1
	g := (*h)[last]
	(*h)[last] = nil
	*h = (*h)[:last]
	return g
}
