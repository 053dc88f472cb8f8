package doctor

import (
	"slices"
	"strings"

	"github.com/weirmq/weir/config"
	"github.com/weirmq/weir/internal/kafka/auth"
	"github.com/weirmq/weir/internal/kafka/upstream"
)

// permission is an operation on a kind of resource, under Kafka's name and under those of managed clusters.
type permission struct {
	operation, resource string

	iamAction     string
	confluentRole string // "": an ACL is named alone
	eventHubs     string // the claim of a shared access policy; "": it has no such right
	rpkOperation  string
}

var (
	describeTopic        = permission{"Describe", "topic", "DescribeTopic", "", "Send", "describe"}
	writeTopic           = permission{"Write", "topic", "WriteData", "DeveloperWrite", "Send", "write"}
	readTopic            = permission{"Read", "topic", "ReadData", "DeveloperRead", "Listen", "read"}
	describeTopicConfigs = permission{"DescribeConfigs", "topic", "DescribeTopicDynamicConfiguration", "", "", "describe_configs"}

	describeGroup = permission{"Describe", "group", "DescribeGroup", "DeveloperRead", "Listen", "describe"}
	readGroup     = permission{"Read", "group", "AlterGroup", "DeveloperRead", "Listen", "read"}

	describeTransactionalID = permission{"Describe", "transactional ID", "DescribeTransactionalId", "", "Send", "describe"}
	writeTransactionalID    = permission{"Write", "transactional ID", "AlterTransactionalId", "", "Send", "write"}

	idempotentWrite        = permission{"IdempotentWrite", "cluster", "WriteDataIdempotently", "", "Send", "idempotent_write"}
	describeClusterConfigs = permission{"DescribeConfigs", "cluster", "DescribeClusterDynamicConfiguration", "", "", "describe_configs"}
)

// vendor says in whose terms permissions are granted.
type vendor int

const (
	kafkaACLs vendor = iota // also MSK with SCRAM or certificates
	mskIAM
	confluentCloud
	eventHubs
	redpanda
)

// vendorOf takes "" for a cluster ID that is not known.
func vendorOf(cluster config.Upstream, clusterID string) vendor {
	var login config.UpstreamSASL
	if cluster.SASL != nil {
		login = *cluster.SASL
	}
	hosted := func(domain string) bool {
		return slices.ContainsFunc(cluster.Brokers, func(addr string) bool { return strings.Contains(strings.ToLower(addr), domain) })
	}
	switch {
	case login.Mechanism == auth.AWSMSKIAM:
		return mskIAM
	case hosted(".confluent.cloud:"), login.Extensions["logicalCluster"] != "", strings.HasPrefix(clusterID, "lkc-"):
		return confluentCloud
	case hosted(".servicebus."), login.Username == "$ConnectionString":
		return eventHubs
	case hosted(".redpanda.com:"), strings.HasPrefix(clusterID, "redpanda."):
		return redpanda
	}
	return kafkaACLs
}

// grant is the remedy for a missing permission.
func (v vendor) grant(p permission) string {
	acl := "grant the sidecar's principal " + p.operation + " on the " + p.resource
	switch {
	case v == mskIAM:
		return "in the sidecar's IAM policy, allow kafka-cluster:" + p.iamAction + " on the " + p.resource + "'s ARN"
	case v == confluentCloud && p.confluentRole != "":
		return acl + ", by an ACL or by the role " + p.confluentRole
	case v == eventHubs && p.eventHubs != "":
		role := map[string]string{"Send": "Sender", "Listen": "Receiver"}[p.eventHubs]
		return "give the shared access policy the claim " + p.eventHubs + ", or the sidecar's identity the role Azure Event Hubs Data " + role
	case v == redpanda:
		return acl + " (rpk security acl create --operation " + p.rpkOperation + ")"
	case v == kafkaACLs && p == idempotentWrite:
		return upstream.GrantIdempotentWrite
	}
	return acl
}

// mendLogin is the remedy for credentials that the cluster refuses.
func (v vendor) mendLogin() string {
	const correct = "correct the mechanism, user or secret in upstream.sasl"
	switch v {
	case mskIAM:
		return "in the sidecar's IAM policy, allow kafka-cluster:Connect on the cluster's ARN; 'aws sts get-caller-identity' shows whose policy that is"
	case confluentCloud:
		return correct + ": an API key must be for this cluster, and a token needs the extensions logicalCluster and identityPoolId"
	case eventHubs:
		return correct + ": with PLAIN the user is $ConnectionString, and the password is the whole connection string"
	}
	return correct
}

// mendMissingCredentials is the remedy when there is nothing to present to the cluster.
func mendMissingCredentials(login *config.UpstreamSASL) string {
	switch {
	case login == nil:
	case login.Mechanism == auth.AWSMSKIAM:
		return "give the process an IAM role, or set upstream.sasl.aws.profile; if the brokers' names hold no region, set AWS_REGION"
	case login.Mechanism == auth.GSSAPI:
		return "make the KDC reachable, and check that it knows the keytab's keys and a principal for each broker's host"
	}
	return "make the token endpoint reachable, or correct upstream.sasl.oauth"
}
