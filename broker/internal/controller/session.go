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

// session requires o.mu.
func (o *activeController) session(b *meta.Broker) *session {
	s := o.sessions[b.ID]
	if s == nil || s.epoch < b.Epoch {
		s = &session{epoch: b.Epoch}
		o.sessions[b.ID] = s
	}
	return s
}

func (o *activeController) heartbeat(ctx context.Context, beat heartbeat) (heartbeatResponse, error) {
	img := o.state()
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
	o.mu.Lock()
	s := o.session(b)
	s.seen, s.silence, s.raftIndex = true, 0, beat.RaftIndex
	s.held++
	o.mu.Unlock()
	o.recordApplied(s, beat.Applied)
	defer func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		s.held, s.respondedAt = s.held-1, time.Now()
		if ctx.Err() != nil {
			select {
			case o.hungUp <- struct{}{}:
			default:
			}
		}
	}()

	if b.Release != beat.Release || b.Format != beat.Format {
		if err := o.commit(func(d *decide.Draft) { d.RecordRelease(beat.Broker, beat.Release, beat.Format) }); err != nil {
			return heartbeatResponse{}, err
		}
	}
	if b.Fenced && !b.Stopped && beat.Version >= b.Epoch {
		if err := o.commit(func(d *decide.Draft) { d.Unfence(beat.Broker) }); err != nil {
			return heartbeatResponse{}, err
		}
	}
	if beat.Hold {
		ctx, cancel := context.WithTimeout(ctx, min(maxHold, img.Config.SessionTimeout/4))
		defer cancel()
		_, _ = o.consensus.fsm.image.await(ctx, o.term, func(img *meta.Image) bool { return img.Version > beat.Version })
	}
	if o.term.Err() != nil {
		return heartbeatResponse{}, errStopped
	}
	deltas, ok := o.consensus.fsm.since(beat.Version)
	if !ok && beat.Patient {
		deltas = []*meta.Delta{o.state().Snapshot()}
	}
	return heartbeatResponse{Deltas: deltas, FarBehind: deltas == nil && !ok}, nil
}

func (o *activeController) progress(_ context.Context, p progress) (struct{}, error) {
	img := o.state()
	if b := img.Brokers[p.Broker.ID]; b != nil && b.Epoch == p.Broker.Epoch {
		o.mu.Lock()
		s := o.session(b)
		for _, m := range p.Marks {
			if partition := img.TopicByID(m.Partition.Topic).Partition(m.Partition.Index); partition != nil && partition.Leader == b.ID {
				o.marks[m.Partition] = m.HighWatermark
			}
		}
		o.mu.Unlock()
		o.recordApplied(s, p.Applied)
	}
	return struct{}{}, nil
}

func (o *activeController) recordApplied(s *session, version int64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if version > s.applied {
		s.applied = version
		o.reports.set(struct{}{})
	}
}

// acknowledged returns the high watermarks that leaders have reported.
func (o *activeController) acknowledged() map[meta.PartitionID]int64 {
	img := o.state()
	o.mu.Lock()
	defer o.mu.Unlock()
	maps.DeleteFunc(o.marks, func(id meta.PartitionID, _ int64) bool {
		return img.TopicByID(id.Topic) == nil
	})
	return maps.Clone(o.marks)
}

func (o *activeController) watchSessions() {
	for last := time.Now(); o.term.Err() == nil; {
		o.fenceFailed()
		select {
		case <-o.hungUp:
			pause(o.term, turnaround)
		case <-time.After(sweepInterval):
		case <-o.term.Done():
		}
		now := time.Now()
		o.mu.Lock()
		for _, s := range o.sessions {
			s.silence += min(now.Sub(last), maxTick)
		}
		o.mu.Unlock()
		last = now
	}
}

// fenceFailed fences, in one decision, every broker that has failed.
func (o *activeController) fenceFailed() {
	o.fencing.Lock()
	defer o.fencing.Unlock()
	img := o.state()
	var suspects []int32
	o.mu.Lock()
	for _, b := range img.Brokers {
		if s := o.session(b); !b.Fenced && b.Run != o.run && s.held == 0 && time.Since(s.respondedAt) >= turnaround {
			suspects = append(suspects, b.ID)
		}
	}
	o.mu.Unlock()
	statuses := o.fetchStatuses(o.term, suspects, probeTimeout)

	causes, undecided := map[int32]string{}, false
	o.mu.Lock()
	for _, statusResult := range statuses {
		b := img.Brokers[statusResult.broker]
		s := o.session(b)
		s.seen = s.seen || statusResult.Run == b.Run
		switch {
		case s.held > 0:
		case peer.Gone(statusResult.err) || statusResult.err == nil && statusResult.Run != b.Run:
			causes[b.ID] = "its process is gone"
		case s.silence >= img.Config.SessionTimeout:
			causes[b.ID] = "it sent no heartbeat for " + s.silence.Round(100*time.Millisecond).String()
		case !s.seen:
			undecided = true // it may have failed with the others, before this controller became active
		}
	}
	o.mu.Unlock()
	if len(causes) == 0 || undecided || o.term.Err() != nil {
		return
	}
	acknowledged := o.acknowledged()
	err := o.commit(func(d *decide.Draft) {
		now := o.state()
		maps.DeleteFunc(causes, func(id int32, _ string) bool { return !now.Live(id) || now.Brokers[id].Epoch != img.Brokers[id].Epoch })
		d.Fence(slices.Sorted(maps.Keys(causes)), acknowledged)
	})
	if err != nil {
		return
	}
	delete(causes, o.options.ID) // its own earlier run is no news
	for id, cause := range causes {
		o.log.Warn("fenced a broker", "fenced", id, "cause", cause)
		o.metrics.fencings.Inc()
	}
	o.reports.set(struct{}{})
}

func (o *activeController) register(request *decide.Register) (commandResponse, error) {
	b := request.Broker
	if old := o.state().Brokers[b.ID]; old != nil && !old.Fenced && old.Run != b.Run {
		o.fenceFailed()
	}
	o.changingVoters.Lock()
	defer o.changingVoters.Unlock()
	img := o.state()
	if old := img.Brokers[b.ID]; old != nil && old.Folder != b.Folder {
		if trial := decide.On(img).Run(&decide.Command{Register: request}); trial.Refusal != nil {
			return commandResponse{Outcome: trial}, nil // the running voter must not be disturbed
		}
		// Raft must forget the old disk's vote before the new one is let in.
		if err := o.removeFromRaft(b.ID); err != nil {
			return commandResponse{}, err
		}
		o.log.Warn("a broker returned with another data folder: it must copy its data again before it leads", "returned", b.ID)
	}
	response, err := o.execute(&decide.Command{Register: request})
	if old := img.Brokers[b.ID]; err == nil && response.Refusal == nil && old != nil && old.Run != b.Run && old.Folder == b.Folder && request.Restored(old) {
		o.log.Warn("a broker returned with an earlier copy of its data folder: it must catch up before it leads", "returned", b.ID)
	}
	if registered := o.state().Brokers[b.ID]; err == nil && response.Refusal == nil {
		o.mu.Lock()
		defer o.mu.Unlock()
		s := o.session(registered)
		s.seen, s.respondedAt = true, time.Now()
	}
	return response, err
}
