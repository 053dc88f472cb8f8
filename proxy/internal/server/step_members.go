package server

import (
	"reflect"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/proxy/internal/position"
)

// heldJoinPace delays the response to a join that is held.
const heldJoinPace = time.Second

// memberStep makes groups rejoin after a switch of clusters, and keeps one from joining that would have to guess where it was.
// The sidecar fences members itself: a cluster that still knows a static member by another ID would end it for good.
type memberStep struct{ consumers *consumers }

func (s memberStep) sees(api kmsg.Key) bool {
	switch api {
	case kmsg.JoinGroup, kmsg.SyncGroup, kmsg.Heartbeat, kmsg.LeaveGroup,
		kmsg.ConsumerGroupHeartbeat, kmsg.StreamsGroupHeartbeat:
		return s.consumers != nil
	}
	return false
}

func (s memberStep) handle(r request) (kmsg.Response, error) {
	req, err := r.decode()
	if err != nil {
		return r.next() // such as a large group's assignment, whose leader has just joined
	}
	g := groupRequest{r, s.consumers.ledger(r.conn.state)}
	switch req := req.(type) {
	case *kmsg.JoinGroupRequest:
		return g.join(req)
	case *kmsg.SyncGroupRequest:
		return g.sync(req)
	case *kmsg.HeartbeatRequest:
		switch g.ledger.Heartbeat(time.Now(), g.member(req.Group, req.MemberID, position.Classic)) {
		case position.Fenced:
			return refusal(req, kerr.UnknownMemberID), nil
		case position.Rebalance:
			return refusal(req, kerr.RebalanceInProgress), nil
		}
	case *kmsg.LeaveGroupRequest:
		g.ledger.Left(req.Group, req.MemberID)
		for _, m := range req.Members {
			g.ledger.Left(req.Group, m.MemberID)
		}
	case *kmsg.ConsumerGroupHeartbeatRequest:
		return g.heartbeat(req, g.member(req.Group, req.MemberID, position.Consumer), req.MemberEpoch)
	case *kmsg.StreamsGroupHeartbeatRequest:
		return g.heartbeat(req, g.member(req.Group, req.MemberID, position.Streams), req.MemberEpoch)
	}
	return r.next()
}

// groupRequest is a request with the ledger of the decision under which it is served.
type groupRequest struct {
	request
	ledger *position.Ledger
}

func (g groupRequest) member(group, id string, protocol position.Protocol) position.Member {
	return position.Member{Client: g.consumer(), Group: group, MemberID: id, Protocol: protocol}
}

// rejoin keeps a fenced member from coming back as several. kafkajs joins once for each broker that has failed a fetch,
// all at once on one connection. Each would get an ID and a share of the partitions, and all but one would stay silent.
type rejoin struct {
	group, oldID string
	shared       bool // the connection has more than one member of the group
	newID        string
	until        time.Time // when newID is given no more
}

func (j *rejoin) fenced(group, memberID string) {
	if j.group != group || j.oldID != memberID {
		*j = rejoin{group: group, oldID: memberID, shared: j.group == group && j.newID == ""}
	}
}

func (j *rejoin) given(group, memberID string) {
	const comesBackWithin = 5 * time.Second
	if j.group == group && j.newID == "" {
		j.newID, j.until = memberID, time.Now().Add(comesBackWithin)
	}
}

// idFor returns the ID for a join that has none, if the fenced member has just been given one.
func (j *rejoin) idFor(group string) string {
	if j.group != group || j.shared || time.Now().After(j.until) {
		return ""
	}
	return j.newID
}

func (g groupRequest) join(req *kmsg.JoinGroupRequest) (kmsg.Response, error) {
	if req.MemberID != "" && !g.ledger.Knows(time.Now(), g.member(req.Group, req.MemberID, position.Classic)) {
		g.conn.rejoin.fenced(req.Group, req.MemberID)
		return refusal(req, kerr.UnknownMemberID), nil
	}
	if req.MemberID == "" {
		if id := g.conn.rejoin.idFor(req.Group); id != "" {
			return &kmsg.JoinGroupResponse{ErrorCode: kerr.MemberIDRequired.Code, Generation: -1, Protocol: new(""), MemberID: id}, nil
		}
		if resp, err := g.prepareJoin(req, req.Group, req.ProtocolType == "consumer"); resp != nil {
			return resp, err
		}
	}
	resp, err := g.exchange()
	if joined, ok := resp.(*kmsg.JoinGroupResponse); ok && (joined.ErrorCode == 0 || joined.ErrorCode == kerr.MemberIDRequired.Code) {
		g.ledger.Joined(time.Now(), g.member(req.Group, joined.MemberID, position.Classic))
		if joined.ErrorCode != 0 {
			g.conn.rejoin.given(req.Group, joined.MemberID)
		}
	}
	return resp, err
}

// prepareJoin removes the group's former members, for whom a rebalance would wait. It returns a response if the join is held.
func (g groupRequest) prepareJoin(req kmsg.Request, group string, hasOffsets bool) (kmsg.Response, error) {
	for _, m := range g.ledger.FormerHere(time.Now(), group) {
		if !removeMember(g.context(), g.conn.cluster, m) {
			break
		}
		g.ledger.Removed(m, true)
	}
	if !hasOffsets || !g.ledger.Doubts(time.Now(), g.consumer(), group) {
		return nil, nil
	}
	active, refused := presenceOn(g.context(), g.conn.cluster, group)
	offsets := position.Offsets{Active: active}
	if active == position.Absent {
		offsets.Other = g.presenceOnOther(group)
	}
	switch {
	case refused, g.ledger.Join(time.Now(), g.consumer(), group, offsets): // the coordinator tells a refused client why
		return nil, nil
	case active == position.Unknown:
		return refusal(req, kerr.CoordinatorNotAvailable), g.conn.pause(outagePace)
	}
	return refusal(req, kerr.CoordinatorLoadInProgress), g.conn.pause(heldJoinPace)
}

func (g groupRequest) presenceOnOther(group string) position.Presence {
	presence, _ := presenceOn(g.context(), g.conn.clusterOn(g.conn.side().Other()), group)
	return presence
}

func (g groupRequest) sync(req *kmsg.SyncGroupRequest) (kmsg.Response, error) {
	member := g.member(req.Group, req.MemberID, position.Classic)
	if !g.ledger.Knows(time.Now(), member) {
		return refusal(req, kerr.UnknownMemberID), nil
	}
	resp, err := g.exchange()
	synced, ok := resp.(*kmsg.SyncGroupResponse)
	var assignment kmsg.ConsumerMemberAssignment
	if !ok || synced.ErrorCode != 0 || assignment.ReadFrom(synced.MemberAssignment) != nil {
		return resp, err
	}
	var partitions []position.Partition
	for _, t := range assignment.Topics {
		for _, index := range t.Partitions {
			partitions = append(partitions, position.Partition{Topic: t.Topic, Index: index})
		}
	}
	// Streams describes its tasks beside the partitions, and fails if the two disagree.
	mayEmpty := len(assignment.UserData) == 0
	if g.ledger.Assigned(time.Now(), member, partitions, mayEmpty) {
		assignment.Topics = nil
		synced.MemberAssignment = assignment.AppendTo(nil)
	}
	return synced, err
}

// heartbeat is for the protocols in which a heartbeat also joins, with epoch 0, and leaves, with a negative one.
func (g groupRequest) heartbeat(req kmsg.Request, member position.Member, epoch int32) (kmsg.Response, error) {
	switch {
	case epoch < 0:
		g.ledger.Left(member.Group, member.MemberID)
		return g.next()
	case epoch > 0 && g.ledger.Knows(time.Now(), member):
		return g.next()
	case epoch > 0:
		return refusal(req, kerr.FencedMemberEpoch), nil // after which a static member keeps its ID, and so its place
	}
	if resp, err := g.prepareJoin(req, member.Group, true); resp != nil {
		return resp, err
	}
	resp, err := g.exchange()
	if err != nil || *errorCodeOf(resp) != 0 {
		return resp, err
	}
	if joined, ok := resp.(*kmsg.ConsumerGroupHeartbeatResponse); ok && joined.MemberID != nil {
		member.MemberID = *joined.MemberID
	}
	g.ledger.Joined(time.Now(), member)
	return resp, nil
}

// refusal returns the response to a request whose API has one error code, at the top.
func refusal(req kmsg.Request, why *kerr.Error) kmsg.Response {
	resp := req.ResponseKind()
	*errorCodeOf(resp) = why.Code
	return resp
}

func errorCodeOf(resp kmsg.Response) *int16 {
	return reflect.ValueOf(resp).Elem().FieldByName("ErrorCode").Addr().Interface().(*int16)
}
