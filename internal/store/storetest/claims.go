package storetest

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	"github.com/weirmq/weir/internal/store"
)

// A batch may have more message IDs than a back end takes in one step.
func manyClaimsAreAllKept(s *suite) {
	var all, some []store.Claim
	var want []store.MessageID
	for i := range 2500 {
		sum := sha256.Sum256(fmt.Append(nil, i))
		claim := store.Claim{ID: store.MessageID(sum[:]), Expires: time.Now().Add(time.Duration(1+i/700) * time.Hour)}
		all = append(all, claim)
		if i%7 > 0 {
			some, want = append(some, claim), append(want, claim.ID)
		}
	}
	s.must(s.commit(store.Tx{Claims: some}))
	var seen *store.SeenError
	if err := s.commit(store.Tx{Claims: all}); !errors.As(err, &seen) {
		s.Fatalf("known claims got %v", err)
	}
	equal(s, "seen", seen.IDs, want)
	equal(s, "room used", s.usage().Used, int64(len(some))*store.ClaimCost)
}
