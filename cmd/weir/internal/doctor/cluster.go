package doctor

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/weirmq/weir/internal/kafka/auth"
	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/policy"
)

// maxRequestsAtOnce bounds the requests to the cluster that are under way at once.
const maxRequestsAtOnce = 8

func (d *doctor) cluster(ctx context.Context, options upstream.Options, set *policy.Set) {
	id := d.clusterID(ctx)
	ctx, cancel := context.WithTimeout(ctx, d.Timeout)
	defer cancel()
	options.ClusterID = id
	cluster, err := upstream.New(options)
	if err != nil {
		d.add(Failure, "cluster", err.Error(), "correct upstream.brokers")
		return
	}
	defer cluster.Close()
	if cluster.MissingCredential() != nil {
		d.clusterOfClients(ctx, cluster)
		return
	}
	request := kmsg.NewPtrMetadataRequest()
	request.IncludeTopicAuthorizedOperations = true
	metadata, err := cluster.Metadata(ctx, request)
	d.vendor = vendorOf(d.cfg.Upstream, cluster.ID())
	if d.otherClusters(ctx, cluster, err) {
		return
	}
	if err != nil {
		d.add(Failure, "cluster", err.Error(), d.mendConnection(err, "check upstream.brokers, and set upstream.tls and upstream.sasl if that port wants them"))
		return
	}
	d.add(Fine, "cluster", "it responds, and accepts this sidecar's TLS and SASL settings", "")

	d.inParallel(len(metadata.Brokers), func(i int) []Finding { return d.examineBroker(ctx, cluster, metadata.Brokers[i]) })
	d.brokerPorts(ctx, len(metadata.Brokers))
	d.brokerSettings(ctx, cluster, metadata.Brokers[0].NodeID)
	if set.FirstRule(func(r *policy.Rule) bool { return r.Mode == policy.Enforce }) != nil {
		d.findings = append(d.findings, d.examineProducerIDs(ctx, cluster))
	}
	topics := slices.DeleteFunc(metadata.Topics, func(t kmsg.MetadataResponseTopic) bool {
		return t.IsInternal || t.Topic == nil || strings.HasPrefix(*t.Topic, "__weir_failover")
	})
	d.inParallel(len(topics), func(i int) []Finding { return d.examineTopic(ctx, cluster, set, topics[i]) })
	unlisted := unlistedTopics(d.Topics, set, topics)
	d.inParallel(len(unlisted), func(i int) []Finding { return d.examineUnlistedTopic(ctx, cluster, unlisted[i]) })
	for _, team := range set.Teams() {
		for _, rule := range team.Rules {
			if !slices.ContainsFunc(topics, func(t kmsg.MetadataResponseTopic) bool { return team.Rule(*t.Topic) == rule }) {
				d.add(Warning, "policy", "the rule at "+rule.Source()+" applies to no topic that the sidecar can see",
					"correct its topics, create them, or "+d.vendor.grant(describeTopic))
			}
			d.ruleTopic(ctx, cluster, topics, rule.DeadLetterTopic, "the rule at "+rule.Source()+" copies dead letters to it")
			for _, topic := range rule.RetryTopics() {
				d.ruleTopic(ctx, cluster, topics, topic, "the rule at "+rule.Source()+" sends retries to it")
			}
		}
	}
	groups := withWatchedGroups(d.Groups, set)
	d.inParallel(len(groups), func(i int) []Finding { return []Finding{d.examineGroup(ctx, cluster, groups[i])} })
	d.inParallel(len(d.TransactionalIDs), func(i int) []Finding { return []Finding{d.examineTransactionalID(ctx, cluster, d.TransactionalIDs[i])} })
}

// clusterOfClients is all that can be told where only clients have credentials.
func (d *doctor) clusterOfClients(ctx context.Context, cluster *upstream.Cluster) {
	if err := cluster.Ping(ctx); err != nil {
		d.add(Failure, "cluster", err.Error(), "check upstream.brokers, and set upstream.tls if that port wants it")
		return
	}
	d.add(Fine, "cluster", "it responds, and accepts this sidecar's TLS settings", "")
	d.add(Warning, "permissions", "clients act as themselves, and the sidecar has no credential of its own to examine topics with",
		"to check a principal, run this on a copy of the file that has its credential in upstream.sasl")
}

// ruleTopic checks a topic that a rule has the sidecar write to, if it names one.
func (d *doctor) ruleTopic(ctx context.Context, cluster *upstream.Cluster, topics []kmsg.MetadataResponseTopic, name, use string) {
	if name == "" {
		return
	}
	check, but := "topic "+name, use+", but the sidecar "
	switch i := slices.IndexFunc(topics, func(t kmsg.MetadataResponseTopic) bool { return *t.Topic == name }); {
	case i < 0:
		d.add(Warning, check, but+"cannot see it", "create it; "+d.grants(describeTopic, writeTopic))
	case !cluster.MayWrite(ctx, topics[i]):
		d.add(Warning, check, but+"may not write to it", d.vendor.grant(writeTopic))
	}
}

// inParallel keeps the findings in the order of i.
func (d *doctor) inParallel(n int, examine func(i int) []Finding) {
	found := make([][]Finding, n)
	var group errgroup.Group
	group.SetLimit(maxRequestsAtOnce)
	for i := range n {
		group.Go(func() error {
			found[i] = examine(i)
			return nil
		})
	}
	_ = group.Wait() // errors are findings
	d.findings = append(d.findings, slices.Concat(found...)...)
}

func (d *doctor) mendConnection(err error, otherwise string) string {
	switch {
	case errors.Is(err, auth.ErrNoCredentials):
		return mendMissingCredentials(d.cfg.Upstream.SASL)
	case errors.Is(err, auth.ErrAuthentication):
		return d.vendor.mendLogin()
	case auth.Refused(err):
		return "correct the authority, server name or certificate in upstream.tls"
	}
	return otherwise
}

func (d *doctor) examineBroker(ctx context.Context, cluster *upstream.Cluster, broker kmsg.MetadataResponseBroker) []Finding {
	check := fmt.Sprintf("broker %d", broker.NodeID)
	addr := net.JoinHostPort(broker.Host, strconv.Itoa(int(broker.Port)))
	request := kmsg.NewPtrMetadataRequest()
	request.Topics = []kmsg.MetadataRequestTopic{}
	if _, err := cluster.Request(ctx, broker.NodeID, request); err != nil {
		return []Finding{{Failure, check, err.Error(), d.mendConnection(err, "make "+addr+" reachable from here, or correct the address that the broker advertises")}}
	}
	return []Finding{{Fine, check, "it responds at " + addr, ""}}
}
