package storetest

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/weirmq/weir/internal/store"
)

func spooledFor(topic string, bytes int) store.Tx {
	return store.Tx{Add: []store.Entry{Entry(store.Outbox, store.Partition{Topic: topic}, strings.Repeat("x", bytes))}}
}

// stick adds entries for a topic until the store refuses one, and returns why.
func (s *suite) stick(topic string, bytes int) error {
	s.Helper()
	for {
		err := s.commit(spooledFor(topic, bytes))
		if errors.Is(err, store.ErrFull) {
			return err
		}
		s.must(err)
	}
}

func stuckTopicsLeaveRoom(s *suite) {
	long := strings.Repeat("t", 249) // its length takes two bytes in a group's key
	if err := s.stick(long, limit/32); !strings.Contains(err.Error(), long) {
		s.Fatalf("the refusal does not name the topic: %v", err)
	}
	if used := s.usage().Used; used < limit*5/6 {
		s.Fatalf("a single topic got only %d of %d bytes", used, limit)
	}
	for i := range 10 {
		_ = s.stick(fmt.Sprint("stuck-", i), limit/256)
	}
	s.restart()
	s.refused(spooledFor("stuck-0", 1), store.ErrFull)

	// Records pass through another topic's outbox, although it has as many dead letters as it may.
	for err := error(nil); err == nil; {
		err = s.commit(store.Tx{Add: []store.Entry{Entry(store.Dead, orders, strings.Repeat("x", limit/256))}})
	}
	for i := range byte(10) {
		tx := spooledFor(orders.Topic, limit/128)
		tx.Claims = []store.Claim{{ID: store.MessageID{i}, Expires: time.Now().Add(time.Hour)}}
		s.must(s.commit(tx))
		s.must(s.commit(store.Tx{Delete: []store.Ref{{ID: tx.Add[0].ID, Revision: 1}}}))
	}

	moved := spooledFor(long, limit/128)
	moved.Moved = true
	s.must(s.commit(moved))
}

// Transactions that share a sync must see what those before them have added.
func rivalsStayWithinTheirShare(s *suite) {
	_ = s.stick("first", limit/32)
	_ = s.stick("second", limit/256)
	before := s.usage().Used
	var rivals sync.WaitGroup
	for range 64 {
		rivals.Go(func() { _ = s.store.Commit(s.Context(), new(spooledFor("third", limit/256))) })
	}
	rivals.Wait()
	if held, most := s.usage().Used-before, (limit-before)/8+limit/128; held == 0 || held > most {
		s.Fatalf("the third topic holds %d bytes, want some and at most %d", held, most)
	}
}
