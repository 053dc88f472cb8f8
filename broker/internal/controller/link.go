package controller

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/weirmq/weir/broker/internal/meta"
)

const (
	// maxHold is how long the controller keeps a heartbeat when it has no news.
	maxHold = 500 * time.Millisecond
	// responseMargin is how much longer a broker waits before it looks for another controller.
	responseMargin = 600 * time.Millisecond
	// imageTimeout is for a heartbeat that must bring a whole Image.
	imageTimeout = 15 * time.Second
	searchPause  = 20 * time.Millisecond
)

// link is an unbroken run of heartbeats to which one controller responded, or the lack of one.
type link struct {
	controller int32
	// ctx ends with the link, and with it every call to that controller.
	ctx context.Context
	cut context.CancelFunc
	// registered wakes the heartbeats of a broker that had no epoch.
	registered chan struct{}
	// quorumGone is set, without a controller, while so many voters' processes are
	// gone that none can be elected.
	quorumGone bool
}

func (l *link) interrupt() {
	select {
	case l.registered <- struct{}{}:
	default:
	}
}

type heartbeat struct {
	// Broker's Epoch is 0 from a broker that only looks for the controller.
	Broker meta.Member `json:"broker"`
	// Version is that of the newest Image that the broker has, and Applied that of the one it goes by.
	Version int64 `json:"version"`
	Applied int64 `json:"applied"`
	// RaftIndex is the end of the broker's own Raft log.
	RaftIndex uint64 `json:"raft_index"`
	// Hold lets the controller wait for news.
	Hold bool `json:"hold"`
	// Patient says that the broker will wait for a whole Image.
	Patient bool `json:"patient"`
	// Release and Format are as in meta.Broker.
	Release string      `json:"release,omitempty"`
	Format  meta.Format `json:"format,omitempty"`
}

type heartbeatResponse struct {
	Deltas []*meta.Delta `json:"deltas,omitempty"`
	// FarBehind asks for a Patient heartbeat.
	FarBehind bool `json:"far_behind,omitempty"`
	// StopReason says why this run may not go on.
	StopReason string `json:"dismissed,omitempty"`
}

// keepLink finds the controller and follows it. Nothing that can block on a disk or on
// the logs runs here once the broker is registered, since a late heartbeat fences it.
func (n *Node) keepLink() {
	s := n.newSearch()
	for n.ctx.Err() == nil {
		if n.epoch.Load() == 0 && time.Since(s.discoveredAt) > s.pause() {
			if err := n.discoverCluster(); err != nil {
				n.fail(err)
				return
			}
			s.discoveredAt = time.Now()
		}
		n.consensus.hurry()
		target := s.next()
		linked, err := n.follow(target)
		if linked {
			s = n.newSearch()
		}
		s.failed(target, err)
	}
}

// follow sends heartbeats to one broker until one fails.
func (n *Node) follow(controller int32) (linked bool, err error) {
	l := &link{controller: controller, registered: make(chan struct{}, 1)}
	l.ctx, l.cut = context.WithCancel(n.ctx)
	defer l.cut()
	for {
		epoch := n.epoch.Load()
		if err := n.beat(l, heartbeat{Broker: meta.Member{ID: n.options.ID, Epoch: epoch}, Hold: linked}); err != nil {
			if linked {
				n.link.set(&link{controller: meta.NoBroker})
			}
			return linked, err
		}
		if !linked {
			linked = true
			n.consensus.setTimeout(calmTimeout)
			n.link.set(l)
			n.log.Info("following the controller", "controller", controller)
		}
		if epoch == 0 && n.epoch.Load() == 0 {
			select {
			case <-l.registered:
			case <-time.After(maxHold):
			}
		}
	}
}

func (n *Node) beat(l *link, beat heartbeat) error {
	img, timeout := n.Image(), maxHold+responseMargin
	if beat.Patient {
		timeout = imageTimeout
	}
	ctx, cancel := context.WithTimeout(l.ctx, timeout)
	defer cancel()
	beat.Version, beat.Applied, beat.RaftIndex = img.Version, n.applied.get().Version, n.consensus.LastIndex()
	beat.Release, beat.Format = n.options.Release, meta.LatestFormat
	response, err := rpcHeartbeat.call(ctx, n, l.controller, beat)
	if err != nil {
		return err
	}
	if response.FarBehind && !beat.Patient {
		beat.Patient = true
		return n.beat(l, beat)
	}
	if response.StopReason != "" {
		n.fail(errors.New(response.StopReason))
		return errStopped
	}
	for _, d := range response.Deltas {
		img, err = img.Apply(d)
		if err != nil {
			n.fail(fmt.Errorf("the controller's metadata cannot be used: %w", err))
			return errStopped
		}
	}
	if len(response.Deltas) > 0 {
		n.received.set(img)
	}
	return nil
}
