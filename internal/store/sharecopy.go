package store

// IsShareCopy reports whether the entry is the copy of a record that a share group may give up. It is delayed like a
// retry, but has no retry topic to go to: when it is due, it becomes a dead letter.
func (m *Meta) IsShareCopy() bool { return m.State == Delayed && m.Consumed != nil && m.Home == nil }
