package bolt

import "github.com/weirmq/weir/internal/store"

// checkShares keeps a topic from taking the whole store, or the whole of a disk that has less room than its limit.
func (c *change) checkShares(tx *store.Tx, intake store.Intake) error {
	room := c.usage
	room.Limit = min(room.Limit, c.diskLimit)
	if !room.Crowded(intake) {
		return nil
	}
	if c.shares == nil {
		c.fail(c.sumShares())
	}
	for _, share := range tx.Shares() {
		if err := room.CheckShare(share, c.shares[share]); err != nil {
			return err
		}
	}
	return nil
}

// sumShares reads every group, which only a crowded store has to. From then on list keeps the sums.
func (c *change) sumShares() error {
	c.shares = map[store.Share]int64{}
	for key, group := range c.groups {
		c.shares[key.Share()] += group.cost()
	}
	return c.tx.Bucket(groupsBucket).ForEach(func(encoded, value []byte) error {
		key, err := store.DecodeGroupKey(encoded)
		if c.groups[key] == nil {
			c.shares[key.Share()] += decodeTotals(value).cost()
		}
		return err
	})
}

func (t totals) cost() int64 { return t.bytes + t.entries*store.EntryOverhead }
