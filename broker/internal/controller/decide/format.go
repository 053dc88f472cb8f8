package decide

import (
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/broker/internal/meta"
)

// RecordRelease stores what a run says of its release. A controller of the first release drops that from a
// registration, and so do its snapshots, which is why every heartbeat repeats it.
func (d *Draft) RecordRelease(run meta.Member, release string, format meta.Format) {
	old := d.img.Brokers[run.ID]
	if old == nil || old.Epoch != run.Epoch || old.Release == release && old.Format == format {
		return
	}
	b := *old
	b.Release, b.Format = release, format
	d.putBroker(run.ID, &b)
}

// raiseFormat needs every registered broker to be running: one that is down may come back with any release.
func (d *Draft) raiseFormat(format meta.Format) *meta.Error {
	switch {
	case format == d.img.Format:
		return nil
	case format < d.img.Format:
		return meta.Errorf(kerr.InvalidUpdateVersion, "the cluster has format %d, which cannot be lowered", d.img.Format)
	}
	for _, b := range d.img.SortedBrokers() {
		if b.Fenced {
			return meta.Errorf(kerr.InvalidUpdateVersion, "broker %d is down, so its release is unknown: start it, or remove it with 'weir cluster empty %[1]d' and 'weir cluster retire %[1]d'", b.ID)
		}
		if b.Knows() < format {
			return meta.Errorf(kerr.InvalidUpdateVersion, "broker %d knows format %d, not %d: restart it with a later release", b.ID, b.Knows(), format)
		}
	}
	for _, id := range d.img.Voters {
		if d.img.Brokers[id] == nil {
			return meta.Errorf(kerr.InvalidUpdateVersion, "voter %d has never run, so its release is unknown: start it, or run 'weir cluster voter remove %[1]d'", id)
		}
	}
	d.delta.Format = format
	return nil
}
