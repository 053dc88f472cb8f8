package group

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// member is a member under either protocol.
type member interface{ classicMember | consumerMember }

// identify finds the member that a request claims to come from. An instance ID belongs to its latest member ID.
func identify[M member](members, byInstance map[string]*M, memberID string, instanceID *string) (*M, *kerr.Error) {
	m := members[memberID]
	if instance := text(instanceID); instance != "" {
		switch holder := byInstance[instance]; {
		case holder == nil:
			return nil, kerr.UnknownMemberID
		case holder != m:
			return nil, kerr.FencedInstanceID
		}
	}
	if m == nil {
		return nil, kerr.UnknownMemberID
	}
	return m, nil
}

// identifyLeaver is identify, but lets an operator name a static member by its instance ID alone.
func identifyLeaver[M member](members, byInstance map[string]*M, leaver kmsg.LeaveGroupRequestMember) (*M, *kerr.Error) {
	if m := byInstance[text(leaver.InstanceID)]; m != nil && leaver.MemberID == "" {
		return m, nil
	}
	return identify(members, byInstance, leaver.MemberID, leaver.InstanceID)
}
