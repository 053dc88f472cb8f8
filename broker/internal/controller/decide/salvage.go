package decide

import (
	"slices"

	"github.com/weirmq/weir/broker/internal/meta"
)

// What a salvaged Image skips, to get past anything that was decided without the survivor.
const (
	skippedVersions    = 1_000_000
	skippedEpochs      = 10_000
	skippedProducerIDs = 1_000_000_000
)

// Salvage returns the Image with which a cluster goes on from one voter's copy, which may
// lack the last decisions. Every broker counts as having crashed, so logs are compared
// before anyone leads.
func Salvage(img *meta.Image, survivor int32, newFolder func() meta.UUID) *meta.Image {
	d := On(img)
	var ids []int32
	for _, b := range img.SortedBrokers() {
		ids = append(ids, b.ID)
	}
	d.Fence(ids, nil)
	for _, id := range ids {
		b := *d.img.Brokers[id]
		b.Epoch, b.Ticket = img.Version+skippedVersions, meta.UUID{}
		if id != survivor && slices.Contains(img.Voters, id) {
			b.Revoked, b.Folder = b.Folder, newFolder()
		}
		d.putBroker(id, &b)
	}
	d.editAll(func(e *edit) { e.Epoch, e.LeaderEpoch = e.Epoch+1, e.LeaderEpoch+skippedEpochs })
	d.delta.NextProducerID = img.NextProducerID + skippedProducerIDs
	d.refresh()
	salvaged := *d.img
	salvaged.Version = img.Version + skippedVersions
	return &salvaged
}
