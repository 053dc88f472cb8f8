package server

import (
	"github.com/twmb/franz-go/pkg/kmsg"
)

// withheld lists the APIs that clients never reach through the sidecar.
var withheld = map[kmsg.Key]bool{
	// Between brokers and controllers. Many carry addresses.
	kmsg.LeaderAndISR: true, kmsg.StopReplica: true, kmsg.UpdateMetadata: true, kmsg.ControlledShutdown: true,
	kmsg.Vote: true, kmsg.BeginQuorumEpoch: true, kmsg.EndQuorumEpoch: true, kmsg.AlterPartition: true,
	kmsg.Envelope: true, kmsg.FetchSnapshot: true, kmsg.BrokerRegistration: true, kmsg.BrokerHeartbeat: true,
	kmsg.AllocateProducerIDs: true, kmsg.ControllerRegistration: true, kmsg.AssignReplicasToDirs: true,
	kmsg.UpdateRaftVoter: true, kmsg.InitializeShareGroupState: true, kmsg.ReadShareGroupState: true,
	kmsg.WriteShareGroupState: true, kmsg.DeleteShareGroupState: true, kmsg.ReadShareGroupStateSummary: true,

	// These would hand out credentials of the sidecar's own principal.
	kmsg.CreateDelegationToken: true, kmsg.RenewDelegationToken: true,
	kmsg.ExpireDelegationToken: true, kmsg.DescribeDelegationToken: true,
}

// handRead caps the APIs that the sidecar interprets itself, so that a newer
// kmsg offers clients nothing that this code has not been taught.
var handRead = map[kmsg.Key]int16{
	kmsg.Produce: 13, kmsg.Fetch: 18, kmsg.Metadata: 13, kmsg.ApiVersions: 4, kmsg.ShareFetch: 2, kmsg.ShareAcknowledge: 2,
}

// newest holds, by key, the newest version that the sidecar knows, or -1.
var newest = func() (versions [kmsg.MaxKey + 1]int16) {
	for key := range versions {
		versions[key] = -1
		if req := kmsg.RequestForKey(int16(key)); req != nil && !withheld[kmsg.Key(key)] {
			versions[key] = req.MaxVersion()
			if limit, ok := handRead[kmsg.Key(key)]; ok {
				versions[key] = min(versions[key], limit)
			}
		}
	}
	return versions
}()

func known(key, version int16) bool {
	return key >= 0 && int(key) < len(newest) && version >= 0 && version <= newest[key]
}
