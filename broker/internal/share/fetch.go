package share

import (
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/broker/internal/group"
	"github.com/weirmq/weir/broker/internal/log"
	"github.com/weirmq/weir/broker/internal/share/inflight"
)

// maxReadBytes bounds what one partition gives to one fetch, unless a single batch is larger.
const maxReadBytes = 16 << 20

// fetch waits until it has delivered records, a partition has an error, or the time is up.
// Acknowledgements are saved along with the first records, or else before the first wait.
func (c *call) fetch() {
	timeout := time.NewTimer(c.Fetch.MaxWait)
	defer timeout.Stop()
	for final := c.Fetch.MaxWait <= 0; ; {
		select {
		case <-c.session.wake: // used up first, so that a change from now on is signalled again
		default:
		}
		partitions, open := c.resolve()
		if !open {
			return
		}
		reachable := c.load(partitions)
		if final || c.hasErrors() || c.hasMinBytes(partitions) {
			c.reserve(partitions)
		}
		delivered, failed := c.commit()
		if delivered || failed || c.hungUp || !reachable || final || c.hasErrors() {
			return
		}
		select {
		case <-c.session.wake:
		case <-timeout.C:
			final = true
		case <-c.ctx.Done():
			return
		}
	}
}

func (c *call) hasErrors() bool {
	for _, p := range c.result.Partitions {
		if p.Err != nil {
			return true
		}
	}
	return false
}

// resolve returns the session's partitions that this broker leads, in the order in which to read them.
func (c *call) resolve() (partitions []*partition, open bool) {
	s := c.session
	s.mu.Lock()
	defer s.mu.Unlock()
	s.turn++
	partitions = make([]*partition, 0, len(s.entries))
	for i := range s.entries {
		e := s.entries[(s.turn+i)%len(s.entries)]
		p, err := s.resolve(e, c.MayRead)
		if err != nil {
			c.resultFor(e.id).Err = err
			continue
		}
		partitions = append(partitions, p)
	}
	return partitions, !s.closing
}

// load claims the partitions that are unloaded, and reports whether the coordinator could be asked.
func (c *call) load(partitions []*partition) bool {
	var (
		loading []*partition
		claims  []group.ShareState
	)
	for _, p := range partitions {
		if p.beginLoad() {
			loading = append(loading, p)
			claims = append(claims, group.ShareState{ID: p.id, Stored: &inflight.Stored{LeaderEpoch: p.reader.LeaderEpoch}})
		}
	}
	reachable := c.manager.exchange(c.ctx, claiming, c.Group, claims)
	for i, p := range loading {
		var stored *inflight.Stored
		if claims[i].Err == nil {
			stored = claims[i].Stored
		}
		err := p.finishLoad(stored, c.settings)
		switch {
		case claims[i].Err == kerr.UnknownTopicOrPartition:
			c.resultFor(p.id).Err = kerr.UnknownTopicOrPartition
		case claims[i].Err == kerr.FencedLeaderEpoch:
			c.resultFor(p.id).Err = kerr.NotLeaderForPartition
		case err != nil && !errors.Is(err, kerr.OffsetNotAvailable): // that ends when the high watermark moves
			c.resultFor(p.id).Err = err
		}
		c.changeOf(p) // where it starts must be saved even if it has no records yet
	}
	return reachable
}

func (c *call) limits(bytes int) readLimits {
	limits := readLimits{maxBytes: min(c.Fetch.MaxBytes-bytes, maxReadBytes), atLeastOne: bytes == 0, isolation: log.ToHighWatermark}
	if c.settings.ShareReadsCommitted() {
		limits.isolation = log.ToLastStable
	}
	return limits
}

func (c *call) hasMinBytes(partitions []*partition) bool {
	if c.Fetch.MinBytes <= 1 {
		return true
	}
	bytes := 0
	for _, p := range partitions {
		bytes += p.availableBytes(c.limits(0), c.config)
		if bytes >= c.Fetch.MinBytes {
			return true
		}
	}
	return false
}

func (c *call) reserve(partitions []*partition) {
	request := inflight.Request{MaxRecords: c.Fetch.MaxRecords, Exact: c.Fetch.RecordLimit, BatchSize: c.Fetch.BatchSize}
	bytes := 0
	for _, p := range partitions {
		if request.MaxRecords > 0 && (bytes == 0 || bytes < c.Fetch.MaxBytes) {
			got, again, err := p.reserve(request, c.limits(bytes), c.config)
			switch {
			case err != nil:
				c.resultFor(p.id).Err = err
			case again:
				c.session.signal()
			case got.Records > 0:
				c.changeOf(p).delivery = got
				request.MaxRecords -= got.Records
				bytes += got.records.Len()
			}
		}
		if p.hasUnsaved() {
			c.changeOf(p)
		}
	}
}
