package controller

import (
	"context"
	"time"

	"github.com/weirmq/weir/broker/internal/meta"
)

// progress is what a broker tells the controller apart from its heartbeats, because
// learning it can block on a disk. Losing it costs only time or detail.
type progress struct {
	Broker     meta.Member `json:"broker"`
	Applied    int64       `json:"applied"`
	Watermarks []watermark `json:"marks,omitempty"`
}

type watermark struct {
	Partition     meta.PartitionID `json:"partition"`
	HighWatermark int64            `json:"high_watermark"`
}

func (n *Node) report(l *link, p progress) error {
	ctx, cancel := context.WithTimeout(l.ctx, time.Second)
	defer cancel()
	p.Broker = n.member()
	_, err := rpcProgress.call(ctx, n, l.controller, p)
	return err
}

// reportApplied lets an operator's command return as soon as every broker shows its effect.
func (n *Node) reportApplied(version int64) {
	if l := n.link.get(); l.controller != meta.NoBroker {
		n.tasks.Go(func() { _ = n.report(l, progress{Applied: version}) })
	}
}

// reportProgress sends the high watermarks of the partitions that this broker leads
// with a replica out of sync: those that an unclean election could cut short.
func (n *Node) reportProgress() {
	var (
		img      *meta.Image
		exposed  []meta.PartitionID
		told     *link
		reported map[meta.PartitionID]int64
	)
	for pause(n.ctx, 250*time.Millisecond) {
		if latest := n.applied.get(); latest != img {
			img, exposed, told = latest, exposedPartitions(latest, n.options.ID), nil
		}
		if len(exposed) == 0 {
			_, _ = n.applied.await(n.ctx, n.ctx, func(latest *meta.Image) bool { return latest != img })
			continue
		}
		l := n.link.get()
		if l.controller == meta.NoBroker {
			continue
		}
		if l != told {
			told, reported = l, map[meta.PartitionID]int64{}
		}
		if watermarks := n.risenWatermarks(exposed, reported); len(watermarks) > 0 && n.report(l, progress{Applied: img.Version, Watermarks: watermarks}) != nil {
			told = nil
		}
	}
}

// risenWatermarks returns the high watermarks that have passed the reported ones, and records them there.
func (n *Node) risenWatermarks(partitions []meta.PartitionID, reported map[meta.PartitionID]int64) (watermarks []watermark) {
	for i, end := range n.replicas.LogEnds(partitions) {
		if id := partitions[i]; end.HighWatermark > reported[id] {
			watermarks, reported[id] = append(watermarks, watermark{id, end.HighWatermark}), end.HighWatermark
		}
	}
	return watermarks
}

func exposedPartitions(img *meta.Image, leader int32) []meta.PartitionID {
	var exposed []meta.PartitionID
	for _, t := range img.Topics {
		for index, p := range t.Partitions {
			if p.Leader == leader && len(p.ISR) < len(p.Replicas) {
				exposed = append(exposed, meta.PartitionID{Topic: t.ID, Index: int32(index)})
			}
		}
	}
	return exposed
}

type logEndsRequest struct {
	// Version must be applied first, so that the logs no longer change.
	Version    int64              `json:"version"`
	Partitions []meta.PartitionID `json:"partitions"`
}

type logEndsResponse struct {
	Broker meta.Member   `json:"broker"`
	Ends   []meta.LogEnd `json:"ends"`
}

func (n *Node) logEnds(ctx context.Context, request logEndsRequest) (logEndsResponse, error) {
	if _, err := n.applied.await(ctx, n.ctx, func(img *meta.Image) bool { return img.Version >= max(1, request.Version) }); err != nil {
		return logEndsResponse{}, err
	}
	return logEndsResponse{n.member(), n.replicas.LogEnds(request.Partitions)}, nil
}
