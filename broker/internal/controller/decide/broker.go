package decide

import (
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/broker/internal/meta"
)

// Activate is a new controller's first decision. The ID and voters count only in a
// new cluster. shared are the cluster-wide settings that this broker was started with.
func (d *Draft) Activate(clusterID meta.UUID, voters []int32, shared meta.Values) {
	if d.img.ClusterID == "" {
		d.delta.ClusterID, d.delta.Voters = clusterID.String(), slices.Sorted(slices.Values(voters))
		d.delta.Format = meta.LatestFormat
	}
	if settings := d.img.Settings; !maps.Equal(settings.Controller, shared) {
		settings.Controller = shared
		d.delta.Settings = &settings
		d.reconsider()
	}
	d.refresh()
}

// reconsider brings every partition in line with changed settings.
func (d *Draft) reconsider() {
	d.refresh()
	d.editAll(func(*edit) {})
}

// Register starts a new run of a broker.
type Register struct {
	// Broker's Epoch and flags are the controller's to set.
	Broker meta.Broker `json:"broker"`
	// CleanEpoch is the epoch of the last run that stopped with its logs on disk.
	CleanEpoch int64 `json:"clean_epoch"`
	// LastEpoch is that of the last run that the folder knows to have registered.
	LastEpoch int64 `json:"last_epoch,omitempty"`
}

// Restored reports a folder that was copied before the broker's last run, and so lacks what that run acknowledged.
// The first release knows neither tickets nor LastEpoch, and drops both from a folder, so a broker that has gone back to it shows nothing.
func (r *Register) Restored(last *meta.Broker) bool {
	if r.Broker.Knows() < meta.Format2 || last.Ticket == (meta.UUID{}) {
		return false
	}
	return last.Ticket != r.Broker.Ticket && max(r.LastEpoch, r.CleanEpoch) < last.Epoch
}

func (d *Draft) register(request *Register) (epoch int64, refusal *meta.Error) {
	b := request.Broker
	old := d.img.Brokers[b.ID]
	switch {
	case old != nil && old.Run == b.Run:
		return old.Epoch, nil
	case b.Knows() < d.img.Format:
		return 0, meta.Errorf(kerr.UnsupportedVersion, "the cluster has format %d, from a later release of Weir than broker %d's: run that release", d.img.Format, b.ID)
	case old != nil && old.Revoked != meta.UUID{} && old.Revoked == b.Folder:
		return 0, meta.Errorf(kerr.InvalidRequest, "the cluster was recovered without broker %d: delete the folder controller/ in its data folder, and start it again", b.ID)
	case d.img.Live(b.ID):
		return 0, meta.Errorf(kerr.DuplicateBrokerRegistration,
			"broker %d is running already, at %s:%d: stop it, or give this one another --id", b.ID, old.Host, old.Port)
	}
	b.Epoch, b.Fenced, b.Stopped = d.delta.Version, false, false
	d.putBroker(b.ID, &b)

	// Being fenced, the broker is in no ISR. What remains is how far it can be trusted.
	wiped := old == nil || old.Folder != b.Folder || request.Restored(old)
	clean := !wiped && request.CleanEpoch == old.Epoch
	d.editAll(func(e *edit) {
		switch {
		case wiped:
			e.Eligible, e.LastKnown = meta.Without(e.Eligible, b.ID), meta.Without(e.LastKnown, b.ID)
		case !clean && slices.Contains(e.Eligible, b.ID):
			e.Eligible, e.LastKnown = meta.Without(e.Eligible, b.ID), union(e.LastKnown, []int32{b.ID})
		}
	})
	return b.Epoch, nil
}

// Fence takes brokers out of every ISR and elects other leaders. Brokers that failed
// together must be fenced together: one by one, the first would be struck off as having
// fallen behind, though it may be the only one whose disk survived. acknowledged gives
// the last high watermarks that were heard of; it may be nil.
func (d *Draft) Fence(ids []int32, acknowledged map[meta.PartitionID]int64) {
	for _, id := range filter(ids, d.img.Live) {
		b := *d.img.Brokers[id]
		b.Fenced = true
		d.putBroker(id, &b)
	}
	d.editAll(func(e *edit) {
		if len(within(e.ISR, ids)) == 0 {
			return
		}
		e.ISR = meta.Without(e.ISR, ids...)
		if len(e.ISR) == 0 && len(filter(e.Eligible, e.img.Live)) == 0 {
			e.Acknowledged = acknowledged[meta.PartitionID{Topic: e.topic.ID, Index: e.index}]
		}
	})
}

// Unfence takes back a run that was heard from again. It lost nothing meanwhile.
func (d *Draft) Unfence(m meta.Member) {
	old := d.img.Brokers[m.ID]
	if old == nil || old.Epoch != m.Epoch || !old.Fenced || old.Stopped {
		return
	}
	b := *old
	b.Fenced = false
	d.putBroker(m.ID, &b)
	d.reconsider()
}

// Stop is a broker's notice that it is about to stop.
type Stop struct {
	Broker meta.Member `json:"broker"`
	// Acknowledged is filled in by the controller, as for Fence.
	Acknowledged map[meta.PartitionID]int64 `json:"-"`
}

func (d *Draft) stop(request *Stop) {
	id := request.Broker.ID
	if old := d.img.Brokers[id]; old == nil || old.Epoch != request.Broker.Epoch || old.Stopped {
		return
	}
	d.Fence([]int32{id}, request.Acknowledged)
	b := *d.img.Brokers[id]
	b.Stopped = true
	d.putBroker(id, &b)
}

func (d *Draft) retire(id int32) *meta.Error {
	if slices.Contains(d.img.Voters, id) {
		return meta.Errorf(kerr.InvalidRequest, "broker %d is a controller voter: first run 'weir cluster voter remove %d'", id, id)
	}
	for _, t := range d.img.SortedTopics() {
		for index, p := range t.Partitions {
			if slices.Contains(p.Replicas, id) {
				return meta.Errorf(kerr.InvalidRequest, "broker %d still holds replicas, such as %s-%d: first run 'weir cluster empty %d'", id, t.Name, index, id)
			}
		}
	}
	if d.img.Brokers[id] == nil {
		return d.doneAlready(notRegistered(id))
	}
	d.putBrokerSettings(id, nil)
	d.putBroker(id, nil)
	return nil
}

func notRegistered(id int32) *meta.Error {
	return meta.Errorf(kerr.BrokerIDNotRegistered, "broker %d is not registered", id)
}

// maxVoters is far more than is useful: each voter slows every decision.
const maxVoters = 9

func (d *Draft) addVoter(id int32) *meta.Error {
	switch {
	case slices.Contains(d.img.Voters, id):
		return d.doneAlready(meta.Errorf(kerr.DuplicateVoter, "broker %d is a voter already", id))
	case !d.img.Live(id):
		return meta.Errorf(kerr.InvalidRequest, "broker %d is not running: start it with --peer-listen and --peers first", id)
	case len(d.img.Voters) >= maxVoters:
		return meta.Errorf(kerr.InvalidRequest, "the controller has %d voters, which is the limit", maxVoters)
	}
	d.delta.Voters = slices.Sorted(slices.Values(union(d.img.Voters, []int32{id})))
	return nil
}

func (d *Draft) removeVoter(id int32) *meta.Error {
	rest := meta.Without(d.img.Voters, id)
	switch live := len(filter(rest, d.img.Live)); {
	case len(rest) == len(d.img.Voters):
		return d.doneAlready(meta.Errorf(kerr.VoterNotFound, "broker %d is not a voter", id))
	case live <= len(rest)/2:
		return meta.Errorf(kerr.InvalidRequest,
			"without broker %d only %d of %d voters would be running, which is no majority: add or start a voter first", id, live, len(rest))
	}
	d.delta.Voters = rest
	return nil
}
