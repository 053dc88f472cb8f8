package manager

import (
	"bytes"
	"unicode/utf8"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/store"
)

// stateNames has the states as users see them.
var stateNames = map[store.State]string{
	store.Outbox: dlq.StateOutbox, store.Dead: dlq.StateDead, store.Delayed: dlq.StateDelayed, store.Replayed: dlq.StateReplayed,
}

// recordID names the record at an index of an entry's batch.
func recordID(m *store.Meta, index int) dlq.RecordID {
	return dlq.RecordID{Source: dlq.SourceID(m.Source()), Ordinal: m.Ordinal(index)}
}

// sourceOf returns the entry in which a record was first stored.
func sourceOf(id dlq.RecordID) store.EntryID { return store.EntryID(id.Source) }

func newDetails(m *store.Meta, index int) dlq.Details {
	own := m.Own()
	s := dlq.Details{
		ID: recordID(m, index), State: stateNames[m.State], Topic: own.Topic, Partition: own.Index,
		Team: m.Team, Client: m.Client, Principal: m.Principal, Reason: string(m.Reason), Error: m.Error, Attempts: m.Attempts,
		Time: m.Time.UTC(), InDoubt: m.InDoubt, Replays: m.Replays,
		Superseded: m.Superseded, Rekeyed: m.Rekeyed,
	}
	if m.Changed.After(m.Time) {
		s.Changed = m.Changed.UTC()
	}
	if m.Home != nil && m.State != store.Dead {
		s.SentToPartition = new(m.Partition.Index)
	}
	if s.SentToPartition != nil && m.Partition.Topic != own.Topic {
		s.SentTo = m.Partition.Topic
	}
	if m.State == store.Delayed {
		s.Due = m.Due.UTC()
	}
	if m.Receipt != nil {
		s.Delivered = newReceipt(m.Receipt, index)
	}
	if m.Consumed != nil {
		s.Group, s.Offset = m.Consumed.Group, &m.Consumed.Offset
	}
	return s
}

func exportedHeaders(headers []wire.Header) []dlq.Header {
	exported := make([]dlq.Header, len(headers))
	for i, h := range headers {
		exported[i] = dlq.Header{Key: h.Key, Value: h.Value}
	}
	return exported
}

func wireHeaders(exported []dlq.Header) (headers []wire.Header) {
	for _, h := range exported {
		headers = append(headers, wire.Header{Key: h.Key, Value: h.Value})
	}
	return headers
}

const (
	maxListedKey = 1024
	maxPreview   = 128
)

// shorten copies at most size bytes, and does not end inside a character.
func shorten(d dlq.Data, size int) dlq.Data {
	if len(d) <= size {
		return bytes.Clone(d)
	}
	end := size
	for end > size-utf8.UTFMax && !utf8.RuneStart(d[end]) {
		end--
	}
	return bytes.Clone(d[:end])
}
