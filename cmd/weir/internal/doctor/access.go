package doctor

import (
	"context"
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/policy"
)

// Brokers have no way to ask about a permission on a transactional ID, and some do not tell those on a topic. But they check
// permissions before anything else, so a request for a member, a producer or a partition that cannot exist shows them and
// changes nothing. It goes to any broker: looking for the coordinator could create its topic.
//
// An ACL to read or write implies Describe. An IAM action implies no other.

func (d *doctor) examineGroup(ctx context.Context, cluster *upstream.Cluster, group string) Finding {
	var missing []permission
	response, err := cluster.Request(ctx, upstream.AnyBroker, &kmsg.HeartbeatRequest{Group: group, Generation: -1, MemberID: "weir-doctor"})
	if err == nil && response.(*kmsg.HeartbeatResponse).ErrorCode == kerr.GroupAuthorizationFailed.Code {
		missing = append(missing, readGroup)
	}
	if err == nil && d.vendor == mskIAM {
		response, err = cluster.Request(ctx, upstream.AnyBroker, &kmsg.DescribeGroupsRequest{Groups: []string{group}})
		if err == nil && slices.ContainsFunc(response.(*kmsg.DescribeGroupsResponse).Groups, func(g kmsg.DescribeGroupsResponseGroup) bool {
			return g.ErrorCode == kerr.GroupAuthorizationFailed.Code
		}) {
			missing = append(missing, describeGroup)
		}
	}
	return d.accessFinding("group "+group, missing, err)
}

func (d *doctor) examineTransactionalID(ctx context.Context, cluster *upstream.Cluster, id string) Finding {
	var missing []permission
	response, err := cluster.Request(ctx, upstream.AnyBroker, &kmsg.EndTxnRequest{TransactionalID: id, ProducerID: math.MaxInt64})
	if err == nil && response.(*kmsg.EndTxnResponse).ErrorCode == kerr.TransactionalIDAuthorizationFailed.Code {
		missing = append(missing, writeTransactionalID)
	}
	if err == nil && d.vendor == mskIAM {
		// Kafka has this request from 3.0.
		response, unserved := cluster.Request(ctx, upstream.AnyBroker, &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{id}})
		if unserved == nil && slices.ContainsFunc(response.(*kmsg.DescribeTransactionsResponse).TransactionStates, func(s kmsg.DescribeTransactionsResponseTransactionState) bool {
			return s.ErrorCode == kerr.TransactionalIDAuthorizationFailed.Code
		}) {
			missing = append(missing, describeTransactionalID)
		}
	}
	return d.accessFinding("transactional ID "+id, missing, err)
}

// examineProducerIDs asks for an ID, which is never used. Only that shows what this cluster demands for one.
func (d *doctor) examineProducerIDs(ctx context.Context, cluster *upstream.Cluster) Finding {
	const check = "producer IDs"
	switch _, _, err := cluster.NewProducerID(ctx); {
	case errors.Is(err, kerr.ClusterAuthorizationFailed):
		return Finding{Failure, check, "the cluster denies them to the sidecar, so the writes of non-idempotent clients under a rule are refused too", d.vendor.grant(idempotentWrite)}
	case err != nil:
		return Finding{Warning, check, err.Error(), "try again; a cluster that gives no producer IDs can be used only with mode: observe"}
	}
	return Finding{Fine, check, "the cluster gives them to the sidecar", ""}
}

// brokerSettings names a permission that is optional, so its lack is no warning.
func (d *doctor) brokerSettings(ctx context.Context, cluster *upstream.Cluster, broker int32) {
	response, err := cluster.Request(ctx, broker, &kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{
		{ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: strconv.Itoa(int(broker)), ConfigNames: []string{"socket.request.max.bytes"}},
	}})
	if err == nil && slices.ContainsFunc(response.(*kmsg.DescribeConfigsResponse).Resources, func(r kmsg.DescribeConfigsResponseResource) bool {
		return r.ErrorCode == kerr.ClusterAuthorizationFailed.Code
	}) {
		d.add(Fine, "broker settings", "the sidecar may not read them, and so takes longer to tell that a batch is too large; if you wish, "+d.vendor.grant(describeClusterConfigs), "")
	}
}

func (d *doctor) accessFinding(check string, missing []permission, err error) Finding {
	switch {
	case err != nil:
		return Finding{Failure, check, err.Error(), d.mendConnection(err, "mend what the other checks find of the cluster, and try again")}
	case len(missing) > 0:
		return Finding{Failure, check, "the sidecar's clients may not use it", d.grants(missing...)}
	}
	return Finding{Fine, check, "the sidecar's clients may use it", ""}
}

func (d *doctor) grants(missing ...permission) string {
	var remedies []string
	for _, p := range missing {
		remedies = append(remedies, d.vendor.grant(p))
	}
	return strings.Join(slices.Compact(remedies), "; ")
}

// withWatchedGroups adds the groups that rules name without a wildcard.
func withWatchedGroups(groups []string, set *policy.Set) []string {
	groups = slices.Clone(groups)
	for _, rule := range rulesOf(set) {
		if rule.Consumer != nil {
			groups = append(groups, literals(rule.Consumer.Groups)...)
		}
	}
	slices.Sort(groups)
	return slices.Compact(groups)
}

// literals returns the patterns that have no wildcard.
func literals(globs []policy.Glob) (names []string) {
	for _, glob := range globs {
		if !strings.ContainsAny(glob.String(), "*?[") {
			names = append(names, glob.String())
		}
	}
	return names
}
