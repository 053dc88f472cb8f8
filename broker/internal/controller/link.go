package controller

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/weirmq/weir/broker/internal/meta"
	"github.com/weirmq/weir/broker/internal/peer"
)

const (
	// maxHold is how long the controller keeps a heartbeat when it has no news.
	maxHold = 300 * time.Millisecond
	// answerMargin is how much longer a broker waits before it looks for another controller.
	answerMargin = 700 * time.Millisecond
	// imageTimeout is for a heartbeat that must bring a whole Image.
	imageTimeout = 5 * time.Second
	searchPause  = 20 * time.Millisecond
)

// link is an unbroken run of heartbeats that one controller answered, or the lack of one.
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
	Broker  meta.Member `json:"broker"`
	Version int64       `json:"version"`
	// RaftIndex is the end of the broker's own Raft log.
	RaftIndex uint64 `json:"raft_index"`
	// Hold lets the controller wait for news.
	Hold bool `json:"hold"`
}

type heartbeatAnswer struct {
	Deltas []*meta.Delta `json:"deltas,omitempty"`
	// Dismissed says why this run may not go on.
	Dismissed string `json:"dismissed,omitempty"`
}

// keepLink finds the controller and follows it. Nothing that can block on a disk or on
// the logs runs here once the broker is registered, since a late heartbeat fences it.
func (n *Node) keepLink() {
	s := search{node: n, gone: map[int32]bool{}, hint: meta.NoBroker, since: time.Now()}
	for n.ctx.Err() == nil {
		if n.Epoch() == 0 && time.Since(s.oriented) > s.pause() {
			if err := n.orient(); err != nil {
				n.fail(err)
				return
			}
			s.oriented = time.Now()
		}
		n.consensus.hurry()
		target := s.next()
		linked, err := n.follow(target)
		if linked {
			s = search{node: n, gone: map[int32]bool{}, since: time.Now()}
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
		epoch := n.Epoch()
		if err := n.beat(l, epoch, linked); err != nil {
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
		if epoch == 0 && n.Epoch() == 0 {
			select {
			case <-l.registered:
			case <-time.After(maxHold):
			}
		}
	}
}

func (n *Node) beat(l *link, epoch int64, hold bool) error {
	img, timeout := n.Image(), maxHold+answerMargin
	if img.Version == 0 && epoch > 0 {
		timeout = imageTimeout
	}
	ctx, cancel := context.WithTimeout(l.ctx, timeout)
	defer cancel()
	answer, err := rpcHeartbeat.call(ctx, n, l.controller, heartbeat{
		Broker: meta.Member{ID: n.options.ID, Epoch: epoch}, Version: img.Version, RaftIndex: n.consensus.LastIndex(), Hold: hold,
	})
	if err != nil {
		return err
	}
	if answer.Dismissed != "" {
		n.fail(errors.New(answer.Dismissed))
		return errStopped
	}
	for _, d := range answer.Deltas {
		if img, err = img.Apply(d); err != nil {
			n.fail(fmt.Errorf("the controller's metadata cannot be used: %w", err))
			return errStopped
		}
	}
	if len(answer.Deltas) > 0 {
		n.received.set(img)
	}
	return nil
}

// search is the state of a look for the controller.
type search struct {
	node                     *Node
	hint                     int32
	hinted                   bool // the last target came from a hint
	turn                     int
	gone                     map[int32]bool
	since, oriented, alarmed time.Time
}

func (s *search) voters() []int32 {
	n := s.node
	if voters := n.Image().Voters; voters != nil {
		return voters
	}
	known := append(peerIDs(n.options.Peers), n.options.ID)
	known = slices.AppendSeq(known, maps.Keys(n.folder.get().Members))
	slices.Sort(known)
	return slices.Compact(known)
}

// next alternates between the best guess and the voters in turn, since a guess may be stale.
func (s *search) next() int32 {
	guess := s.hint
	if leader := s.node.consensus.leader(); guess == meta.NoBroker {
		guess = leader
	}
	if s.hinted = !s.hinted && guess != meta.NoBroker; s.hinted {
		return guess
	}
	voters := s.voters()
	s.turn++
	return voters[s.turn%len(voters)]
}

// pause grows with the search, so that a start is quick and a long outage is cheap.
func (s *search) pause() time.Duration {
	if waited := time.Since(s.since); waited < 3*time.Second {
		return min(searchPause, time.Millisecond+waited/4)
	}
	return 5 * searchPause
}

func (s *search) failed(target int32, err error) {
	n := s.node
	s.hint, s.gone[target] = meta.NoBroker, peer.Gone(err)
	if redirect, ok := errors.AsType[*notController](err); ok && redirect.Leader != meta.NoBroker && redirect.Leader != target {
		s.hint = redirect.Leader
		n.folder.setHint(redirect.Leader, redirect.Addr)
	}
	voters := s.voters()
	left := slices.DeleteFunc(slices.Clone(voters), func(id int32) bool { return s.gone[id] })
	if quorumGone := len(left) <= len(voters)/2; quorumGone != n.link.get().quorumGone {
		n.link.set(&link{controller: meta.NoBroker, quorumGone: quorumGone})
	}
	if time.Since(s.since) > 3*time.Second && time.Since(s.alarmed) > 30*time.Second && n.ctx.Err() == nil {
		s.alarmed = time.Now()
		n.log.Warn("there is no controller: leaders and ISRs cannot change until a majority of the voters run",
			"voters", voters, "answering", left, "last_error", err)
	}
	pause(n.ctx, s.pause())
}
