package bolt

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"slices"
	"testing"
	"time"

	"go.etcd.io/bbolt"

	"github.com/weirmq/weir/internal/store"
)

// someClaims returns the claims numbered from first on. With oneShard their IDs are as uneven as a client could make them.
func someClaims(first, n int, window time.Duration, oneShard bool) []store.Claim {
	claims, expires := make([]store.Claim, n), time.Now().Add(window)
	for i := range claims {
		sum := sha256.Sum256(encodeUint(uint64(first + i)))
		if oneShard {
			clear(sum[:4])
		}
		claims[i] = store.Claim{ID: store.MessageID(sum[:]), Expires: expires}
	}
	return claims
}

func knownAmong(t *testing.T, s *Store, claims []store.Claim) int {
	t.Helper()
	var tx store.Tx
	for _, claim := range claims {
		tx.Unclaimed = append(tx.Unclaimed, claim.ID)
	}
	err := s.Commit(t.Context(), &tx)
	if seen, someSeen := errors.AsType[*store.SeenError](err); someSeen {
		return len(seen.IDs)
	}
	must(t, err)
	return 0
}

// storedClaims counts the IDs that take room in the log and in the runs.
func storedClaims(t *testing.T, s *Store) (inLog, inRuns int) {
	t.Helper()
	count := func(b *bbolt.Bucket, n *int) error {
		return b.ForEach(func(_, list []byte) error { *n += claimList(list).len(); return nil })
	}
	must(t, s.view(t.Context(), func(tx *bbolt.Tx) error {
		if tree := openClaimTree(tx); tree != nil {
			return errors.Join(count(tree.log, &inLog), count(tree.runs, &inRuns))
		}
		return nil
	}))
	return inLog, inRuns
}

func TestMessageIDsOutliveTheLogAndARestart(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	s := open(t, dir, 0)
	var all []store.Claim
	for i, n := range []int{1, 63, 700, 5000, 40_001, 50_000, 37_000, 4999, 3} {
		claims := someClaims(len(all), n, time.Hour, n <= 5000)
		must(t, s.Commit(t.Context(), &store.Tx{Claims: claims}))
		all = append(all, claims...)
		if i == 4 {
			must(t, s.Close())
			s = open(t, dir, 0)
		}
	}
	must(t, s.Close())
	s = open(t, dir, 0)

	sample := slices.Concat(all[:12_000], all[len(all)-8000:])
	if known := knownAmong(t, s, sample); known != len(sample) {
		t.Errorf("%d of %d IDs are known", known, len(sample))
	}
	if known := knownAmong(t, s, slices.Concat(someClaims(len(all), 1000, 0, true), someClaims(len(all), 1000, 0, false))); known > 0 {
		t.Errorf("%d new IDs are known", known)
	}
	if inLog, _ := storedClaims(t, s); inLog > logLength+flushEvery {
		t.Errorf("the log, which a start reads into memory, has %d IDs", inLog)
	}
	first, err := s.Claims(t.Context(), store.MessageID{}, 100_000)
	must(t, err)
	rest, err := s.Claims(t.Context(), first[len(first)-1].ID, 100_000)
	must(t, err)
	listed := slices.Concat(first, rest)
	ascending := slices.IsSortedFunc(listed, func(a, b store.Claim) int { return bytes.Compare(a.ID[:], b.ID[:]) })
	if len(listed) != len(all) || !ascending {
		t.Errorf("%d of %d IDs are listed; in order: %v", len(listed), len(all), ascending)
	}
}

func TestRunsFindEachOfTheirIDs(t *testing.T) {
	t.Parallel()
	for _, uneven := range []bool{false, true} {
		expiries, claims := map[store.MessageID]uint64{}, someClaims(0, 3000, 0, uneven)
		for i := range claims {
			claims[i].ID[0], claims[i].ID[1] = 0, claims[i].ID[1]>>(shardBits-8)
			if i%3 > 0 {
				expiries[claims[i].ID] = uint64(i)
			}
		}
		run := runOf(expiries)
		for _, claim := range claims {
			if got := run.find(claim.ID); got != expiries[claim.ID] {
				t.Fatalf("%x has the expiry %d, not %d", claim.ID, got, expiries[claim.ID])
			}
		}
	}
}

func TestMergedRunsKeepTheLaterExpiry(t *testing.T) {
	t.Parallel()
	a := runOf(map[store.MessageID]uint64{{1}: 5, {2}: 30, {3}: 20, {5}: 10})
	b := runOf(map[store.MessageID]uint64{{1}: 40, {2}: 20, {3}: 20, {4}: 11})
	want := runOf(map[store.MessageID]uint64{{1}: 40, {2}: 30, {3}: 20, {4}: 11})
	if got := mergeRuns(a, b, 10); !bytes.Equal(got, want) {
		t.Errorf("got %x, want %x", got, want)
	}
}

func TestExpiredMessageIDsGiveBackTheirRoom(t *testing.T) {
	t.Parallel()
	s := open(t, t.TempDir(), 0)
	must(t, s.Commit(t.Context(), &store.Tx{Claims: someClaims(0, 10, 0, false)}))
	eventually(t, "no ID is left", func() bool { inLog, _ := storedClaims(t, s); return inLog == 0 })

	short, long := someClaims(0, 2000, time.Second, true), someClaims(2000, 100, time.Hour, true)
	must(t, s.Commit(t.Context(), &store.Tx{Claims: slices.Concat(short, long)}))
	eventually(t, "only the lasting IDs are left", func() bool {
		inLog, inRuns := storedClaims(t, s)
		return inLog < len(long)+flushEvery && inRuns == len(long)
	})
	usage, err := s.Usage(t.Context())
	must(t, err)
	if known := knownAmong(t, s, slices.Concat(short, long)); known != len(long) || usage.Used != int64(len(long))*store.ClaimCost {
		t.Errorf("%d IDs are known, and %d bytes used", known, usage.Used)
	}
}

// The failed commit also moves a shard out of memory.
func TestAFailedCommitLeavesTheMessageIDsAsTheyWere(t *testing.T) {
	t.Parallel()
	s := open(t, t.TempDir(), 0)
	kept, failed := someClaims(0, flushEvery-1, time.Hour, true), someClaims(flushEvery, 100, time.Hour, false)
	must(t, s.Commit(t.Context(), &store.Tx{Claims: kept}))
	broken := errors.New("the disk is broken")
	err := s.submit(t.Context(), 0, func(c *change) error {
		c.claim(failed)
		c.fail(broken)
		return nil
	})
	if !errors.Is(err, broken) {
		t.Fatalf("the commit got %v", err)
	}
	if old, lost := knownAmong(t, s, kept), knownAmong(t, s, failed); old != len(kept) || lost > 0 {
		t.Errorf("%d of %d earlier IDs are known, and %d of the failed commit", old, len(kept), lost)
	}
}
