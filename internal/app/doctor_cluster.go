package app

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/weirmq/weir/internal/auth"
	"github.com/weirmq/weir/internal/guarantee"
	"github.com/weirmq/weir/internal/upstream"
	"github.com/weirmq/weir/policy"
)

// doctorQuestions bounds the questions to the cluster that are under way at once.
const doctorQuestions = 8

func (d *doctor) cluster(ctx context.Context, timeout time.Duration, credentials security, set *policy.Set) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	cluster, err := upstream.New(upstream.Options{Seeds: d.cfg.Upstream.Brokers, TLS: credentials.upstreamTLS, SASL: credentials.upstreamSASL})
	if err != nil {
		d.add(Failure, "cluster", err.Error(), "correct upstream.brokers")
		return
	}
	defer cluster.Close()
	request := kmsg.NewPtrMetadataRequest()
	request.IncludeTopicAuthorizedOperations = true
	metadata, err := cluster.Metadata(ctx, request)
	if err != nil {
		d.add(Failure, "cluster", err.Error(), mendConnection(err, "check upstream.brokers, and set upstream.tls and upstream.sasl if that port wants them"))
		return
	}
	d.add(Fine, "cluster", "it answers, and accepts this sidecar's TLS and SASL settings", "")

	d.inParallel(len(metadata.Brokers), func(i int) []Finding { return examineBroker(ctx, cluster, metadata.Brokers[i]) })
	topics := slices.DeleteFunc(metadata.Topics, func(t kmsg.MetadataResponseTopic) bool { return t.IsInternal || t.Topic == nil })
	d.inParallel(len(topics), func(i int) []Finding { return examineTopic(cluster, set, topics[i]) })
	for _, team := range set.Teams() {
		for _, rule := range team.Rules {
			if !slices.ContainsFunc(topics, func(t kmsg.MetadataResponseTopic) bool { return team.Rule(*t.Topic) == rule }) {
				d.add(Warning, "policy", "the rule at "+rule.Source()+" applies to no topic that the sidecar can see",
					"correct its topics, create them, or grant the sidecar Describe on them")
			}
		}
	}
}

// inParallel keeps the findings in the order of i.
func (d *doctor) inParallel(n int, examine func(i int) []Finding) {
	found := make([][]Finding, n)
	var group errgroup.Group
	group.SetLimit(doctorQuestions)
	for i := range n {
		group.Go(func() error {
			found[i] = examine(i)
			return nil
		})
	}
	_ = group.Wait() // errors are findings
	d.findings = append(d.findings, slices.Concat(found...)...)
}

func mendConnection(err error, otherwise string) string {
	switch {
	case errors.Is(err, auth.ErrSignIn):
		return "correct the mechanism, user or secret in upstream.sasl"
	case auth.Refused(err):
		return "correct the authority, server name or certificate in upstream.tls"
	}
	return otherwise
}

func examineBroker(ctx context.Context, cluster *upstream.Cluster, broker kmsg.MetadataResponseBroker) []Finding {
	check := fmt.Sprintf("broker %d", broker.NodeID)
	addr := net.JoinHostPort(broker.Host, strconv.Itoa(int(broker.Port)))
	question := kmsg.NewPtrMetadataRequest()
	question.Topics = []kmsg.MetadataRequestTopic{}
	if _, err := cluster.Request(ctx, broker.NodeID, question); err != nil {
		return []Finding{{Failure, check, err.Error(), mendConnection(err, "make "+addr+" reachable from here, or correct the address that the broker advertises")}}
	}
	return []Finding{{Fine, check, "it answers at " + addr, ""}}
}

// examineTopic judges a topic by each team's rule for it.
func examineTopic(cluster *upstream.Cluster, set *policy.Set, topic kmsg.MetadataResponseTopic) (findings []Finding) {
	name := *topic.Topic
	// A cluster that does not tell what is allowed leaves the field at its least value.
	mayWrite := topic.AuthorizedOperations == math.MinInt32 || topic.AuthorizedOperations&(1<<kmsg.ACLOperationWrite) != 0
	for _, team := range set.Teams() {
		rule := team.Rule(name)
		if rule == nil {
			continue
		}
		check, before := "topic "+name, len(findings)
		if !mayWrite {
			findings = append(findings, Finding{Failure, check, "the sidecar may not write to it", "grant the sidecar's principal Write on the topic"})
		}
		settings, err := cluster.TopicSettings(name)
		for _, f := range guarantee.Assess(guarantee.Case{Topic: name, Rule: rule, Settings: guarantee.TopicSettings(settings), SettingsErr: err}) {
			switch f.Risk {
			case guarantee.MayDuplicate: // depends on the clients, which only a running sidecar has seen
			case guarantee.Refused:
				findings = append(findings, Finding{Failure, check, "writes are refused: " + f.Why, f.Mend})
			default:
				findings = append(findings, Finding{Warning, check, string(f.Risk) + ": " + f.Why, f.Mend})
			}
		}
		if len(findings) == before {
			findings = append(findings, Finding{Fine, check, "it meets the rule of team " + team.Name, ""})
		}
	}
	return findings
}
