package controller

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/weirmq/weir/broker/internal/controller/decide"
	"github.com/weirmq/weir/broker/internal/meta"
	"github.com/weirmq/weir/broker/internal/peer"
)

// A broker is fenced when its session has been silent for too long, or as soon as its
// port shows that the process is gone. The second makes failover quick, which lets the
// first be patient with a busy machine.
const (
	sweepInterval = 250 * time.Millisecond
	// turnaround is how soon a healthy broker sends its next heartbeat.
	turnaround   = 25 * time.Millisecond
	probeTimeout = 200 * time.Millisecond
	// maxTick caps the silence counted at once: a controller that was itself stalled
	// must not blame the brokers.
	maxTick = sweepInterval + probeTimeout
)

// session is what the active controller knows of one run of a broker. The controller's mu guards it.
type session struct {
	epoch int64
	// seen is set once the run has shown itself to this controller.
	seen    bool
	silence time.Duration
	// held counts its heartbeats that wait for news; respondedAt is when the last one left.
	held        int
	respondedAt time.Time
	applied     int64
	raftIndex   uint64
}

// session requires a.mu.
func (a *activeController) session(b *meta.Broker) *session {
	s := a.sessions[b.ID]
	if s == nil || s.epoch < b.Epoch {
		s = &session{epoch: b.Epoch}
		a.sessions[b.ID] = s
	}
	return s
}

func (a *activeController) heartbeat(ctx context.Context, beat heartbeat) (heartbeatResponse, error) {
	img := a.state()
	b := img.Brokers[beat.Broker.ID]
	switch {
	case max(beat.Version, beat.Broker.Epoch) > img.Version:
		return heartbeatResponse{}, errStopped
	case beat.Broker.Epoch == 0:
		return heartbeatResponse{}, nil
	case b == nil:
		return heartbeatResponse{StopReason: fmt.Sprintf("broker %d was retired from the cluster", beat.Broker.ID)}, nil
	case b.Epoch != beat.Broker.Epoch:
		return heartbeatResponse{StopReason: fmt.Sprintf("another process has registered as broker %d, at %s:%d: each broker needs an --id of its own", b.ID, b.Host, b.Port)}, nil
	}
	a.mu.Lock()
	s := a.session(b)
	s.seen, s.silence, s.raftIndex = true, 0, beat.RaftIndex
	s.held++
	a.mu.Unlock()
	a.recordApplied(s, beat.Applied)
	defer func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		s.held, s.respondedAt = s.held-1, time.Now()
		if ctx.Err() != nil {
			select {
			case a.hungUp <- struct{}{}:
			default:
			}
		}
	}()

	if b.Release != beat.Release || b.Format != beat.Format {
		if err := a.commit(func(d *decide.Draft) { d.RecordRelease(beat.Broker, beat.Release, beat.Format) }); err != nil {
			return heartbeatResponse{}, err
		}
	}
	if b.Fenced && !b.Stopped && beat.Version >= b.Epoch {
		if err := a.commit(func(d *decide.Draft) { d.Unfence(beat.Broker) }); err != nil {
			return heartbeatResponse{}, err
		}
	}
	if beat.Hold {
		ctx, cancel := context.WithTimeout(ctx, min(maxHold, img.Config.SessionTimeout/4))
		defer cancel()
		_, _ = a.consensus.fsm.image.await(ctx, a.term, func(img *meta.Image) bool { return img.Version > beat.Version })
	}
	if a.term.Err() != nil {
		return heartbeatResponse{}, errStopped
	}
	deltas, ok := a.consensus.fsm.since(beat.Version)
	if !ok && beat.Patient {
		deltas = []*meta.Delta{a.state().Snapshot()}
	}
	return heartbeatResponse{Deltas: deltas, FarBehind: deltas == nil && !ok}, nil
}

func (a *activeController) progress(_ context.Context, p progress) (struct{}, error) {
	img := a.state()
	if b := img.Brokers[p.Broker.ID]; b != nil && b.Epoch == p.Broker.Epoch {
		a.mu.Lock()
		s := a.session(b)
		for _, m := range p.Watermarks {
			if partition := img.TopicByID(m.Partition.Topic).Partition(m.Partition.Index); partition != nil && partition.Leader == b.ID {
				a.watermarks[m.Partition] = m.HighWatermark
			}
		}
		a.mu.Unlock()
		a.recordApplied(s, p.Applied)
	}
	return struct{}{}, nil
}

func (a *activeController) recordApplied(s *session, version int64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if version > s.applied {
		s.applied = version
		a.reports.set(struct{}{})
	}
}

// acknowledged returns the high watermarks that leaders have reported.
func (a *activeController) acknowledged() map[meta.PartitionID]int64 {
	img := a.state()
	a.mu.Lock()
	defer a.mu.Unlock()
	maps.DeleteFunc(a.watermarks, func(id meta.PartitionID, _ int64) bool {
		return img.TopicByID(id.Topic) == nil
	})
	return maps.Clone(a.watermarks)
}

func (a *activeController) watchSessions() {
	for last := time.Now(); a.term.Err() == nil; {
		a.fenceFailed()
		select {
		case <-a.hungUp:
			pause(a.term, turnaround)
		case <-time.After(sweepInterval):
		case <-a.term.Done():
		}
		now := time.Now()
		a.mu.Lock()
		for _, s := range a.sessions {
			s.silence += min(now.Sub(last), maxTick)
		}
		a.mu.Unlock()
		last = now
	}
}

// fenceFailed fences, in one decision, every broker that has failed.
func (a *activeController) fenceFailed() {
	a.fencing.Lock()
	defer a.fencing.Unlock()
	img := a.state()
	var suspects []int32
	a.mu.Lock()
	for _, b := range img.Brokers {
		if s := a.session(b); !b.Fenced && b.Run != a.run && s.held == 0 && time.Since(s.respondedAt) >= turnaround {
			suspects = append(suspects, b.ID)
		}
	}
	a.mu.Unlock()
	statuses := a.fetchStatuses(a.term, suspects, probeTimeout)

	causes, undecided := map[int32]string{}, false
	a.mu.Lock()
	for _, probe := range statuses {
		b := img.Brokers[probe.broker]
		s := a.session(b)
		s.seen = s.seen || probe.Run == b.Run
		switch {
		case s.held > 0:
		case peer.Gone(probe.err) || probe.err == nil && probe.Run != b.Run:
			causes[b.ID] = "its process is gone"
		case s.silence >= img.Config.SessionTimeout:
			causes[b.ID] = "it sent no heartbeat for " + s.silence.Round(100*time.Millisecond).String()
		case !s.seen:
			undecided = true // it may have failed with the others, before this controller became active
		}
	}
	a.mu.Unlock()
	if len(causes) == 0 || undecided || a.term.Err() != nil {
		return
	}
	acknowledged := a.acknowledged()
	err := a.commit(func(d *decide.Draft) {
		now := a.state()
		maps.DeleteFunc(causes, func(id int32, _ string) bool { return !now.Live(id) || now.Brokers[id].Epoch != img.Brokers[id].Epoch })
		d.Fence(slices.Sorted(maps.Keys(causes)), acknowledged)
	})
	if err != nil {
		return
	}
	delete(causes, a.options.ID) // its own earlier run is no news
	for id, cause := range causes {
		a.log.Warn("fenced a broker", "fenced", id, "cause", cause)
		a.metrics.fencings.Inc()
	}
	a.reports.set(struct{}{})
}

func (a *activeController) register(request *decide.Register) (commandResponse, error) {
	b := request.Broker
	if old := a.state().Brokers[b.ID]; old != nil && !old.Fenced && old.Run != b.Run {
		a.fenceFailed()
	}
	a.changingVoters.Lock()
	defer a.changingVoters.Unlock()
	img := a.state()
	if old := img.Brokers[b.ID]; old != nil && old.Folder != b.Folder {
		if trial := decide.On(img).Run(&decide.Command{Register: request}); trial.Refusal != nil {
			return commandResponse{Outcome: trial}, nil // the running voter must not be disturbed
		}
		// Raft must forget the old disk's vote before the new one is let in.
		if err := a.removeFromRaft(b.ID); err != nil {
			return commandResponse{}, err
		}
		a.log.Warn("a broker returned with another data folder: it must copy its data again before it leads", "returned", b.ID)
	}
	response, err := a.execute(&decide.Command{Register: request})
	if old := img.Brokers[b.ID]; err == nil && response.Refusal == nil && old != nil && old.Run != b.Run && old.Folder == b.Folder && request.Restored(old) {
		a.log.Warn("a broker returned with an earlier copy of its data folder: it must catch up before it leads", "returned", b.ID)
	}
	if registered := a.state().Brokers[b.ID]; err == nil && response.Refusal == nil {
		a.mu.Lock()
		defer a.mu.Unlock()
		s := a.session(registered)
		s.seen, s.respondedAt = true, time.Now()
	}
	return response, err
}
