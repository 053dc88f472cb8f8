package failover

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/internal/httpapi"
	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/policy"
	"github.com/weirmq/weir/proxy/internal/standby"
)

const (
	// A source that takes longer counts as lost. One that is taken for lost already gets less time.
	sourceTimeout     = 10 * time.Second
	lostSourceTimeout = time.Second
	checkTimeout      = time.Minute
	// mirrorGrace is how long a check waits for the mirror before it calls it behind.
	mirrorGrace = 3 * time.Second
	// maxNames is how many topics, groups or sidecars a message lists.
	maxNames = 8
)

// Target describes the cluster that a fleet would move to.
type Target struct {
	Side standby.Side
	// Reach says how each cluster is reached. A check has connections of its own, so that it holds up no client's.
	Reach       func(standby.Side) upstream.Options
	SameOffsets bool
	Policies    *policy.Set
	SkipTopics  []string

	// Remembered are the source's topics as a running sidecar knows them, and SourceLost says that it has given up on the source.
	Remembered []*upstream.Topic
	SourceLost bool
	// Writers are the principals that act as themselves.
	Writers []Writer
}

// Writer is a principal, the target as it sees that, and the topics that it has written to.
type Writer struct {
	Principal string
	Target    *upstream.Cluster
	Topics    []string
}

// Check says what stands in the way of a switch. It writes no record.
func Check(ctx context.Context, target Target) []httpapi.Finding {
	c, err := newChecker(target)
	if err != nil {
		return []httpapi.Finding{{Verdict: httpapi.Failure, Check: target.Side.String(), Found: err.Error()}}
	}
	defer c.close()
	c.run(ctx)
	c.checkMirror(ctx)
	return c.findings
}

type checker struct {
	Target
	clusters
	findings []httpapi.Finding

	sourceErr, targetErr error
	// These are the topics that clients use, by name. Without the source, sourceTopics is empty.
	sourceTopics, targetTopics map[string]kmsg.MetadataResponseTopic
	// shared lists the topics on both clusters, mirrored their partitions, and hidden those that the sidecar itself may not see.
	shared, hidden []string
	mirrored       []partition
}

func newChecker(target Target) (*checker, error) {
	from, err := upstream.New(target.Reach(target.Side.Other()))
	if err != nil {
		return nil, err
	}
	to, err := upstream.New(target.Reach(target.Side))
	if err != nil {
		from.Close()
		return nil, err
	}
	return &checker{Target: target, clusters: clusters{source: from, target: to, sameOffsets: target.SameOffsets}}, nil
}

func (c *checker) close() {
	c.source.Close()
	c.target.Close()
}

func (c *checker) add(verdict httpapi.Verdict, check, found, mend string) {
	c.findings = append(c.findings, httpapi.Finding{Verdict: verdict, Check: c.Side.String() + " " + check, Found: found, Mend: mend})
}

func (c *checker) run(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	sourceAsked := make(chan struct{})
	go func() {
		defer close(sourceAsked)
		patience := sourceTimeout
		if c.SourceLost {
			patience = lostSourceTimeout
		}
		c.sourceTopics, c.sourceErr = c.listTopics(ctx, c.source, patience)
	}()
	c.targetTopics, c.targetErr = c.listTopics(ctx, c.target, sourceTimeout)
	<-sourceAsked

	switch {
	case c.targetErr != nil:
		c.add(httpapi.Failure, "cluster", c.targetErr.Error(), "bring it back, or correct brokers, tls and sasl in "+section(c.Side))
		return
	case c.sourceErr == nil && c.source.ID() == c.target.ID():
		c.targetErr = errors.New("upstream.brokers and upstream.standby.brokers lead to the same cluster ID")
		c.add(httpapi.Failure, "cluster", c.targetErr.Error(), "name another cluster as the standby")
		return
	}
	c.add(httpapi.Fine, "cluster", "it responds, and accepts this sidecar's TLS and SASL settings", "")
	if c.sourceErr != nil {
		c.add(httpapi.Warning, "mirror", fmt.Sprintf("the %s does not respond (%v), so a switch cannot wait for the mirror: %s",
			c.Side.Other(), c.sourceErr, Absence(c.Side.Other())), "")
	}
	c.checkDecisions(ctx)
	c.checkTopics(ctx)
	c.checkRequire()
	c.checkPermissions(ctx)
	c.checkWrites(ctx)
	c.checkGroups(ctx)
}

func (c *checker) listTopics(ctx context.Context, cluster *upstream.Cluster, patience time.Duration) (map[string]kmsg.MetadataResponseTopic, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	request := kmsg.NewPtrMetadataRequest()
	request.IncludeTopicAuthorizedOperations = true
	metadata, err := cluster.Metadata(ctx, request)
	if err != nil {
		return nil, err
	}
	topics := map[string]kmsg.MetadataResponseTopic{}
	for _, topic := range metadata.Topics {
		if topic.Topic != nil && !topic.IsInternal && len(topic.Partitions) > 0 && !c.skips(*topic.Topic) {
			topics[*topic.Topic] = topic
		}
	}
	return topics, nil
}

// skips leaves out what belongs to one cluster: the topics of Kafka, of Weir, of vendors and of MirrorMaker 2.
func (c *checker) skips(topic string) bool {
	own := []string{"__*", "_confluent*", "_redpanda*", "mm2-*internal", "*.checkpoints.internal", "heartbeats", "*.heartbeats"}
	return slices.ContainsFunc(append(own, c.SkipTopics...), func(pattern string) bool {
		matches, _ := path.Match(pattern, topic) // a request's patterns are checked when it arrives
		return matches
	})
}

// partitionCounts returns those of the source's topics, or of the remembered ones if it is lost.
func (c *checker) partitionCounts(ctx context.Context) map[string]int {
	counts := map[string]int{}
	for name, topic := range c.sourceTopics {
		counts[name] = len(topic.Partitions)
	}
	var unlisted []string
	for _, topic := range c.Remembered {
		switch {
		case topic.Internal || c.skips(topic.Name) || counts[topic.Name] > 0:
		case c.sourceErr != nil:
			counts[topic.Name] = len(topic.Partitions)
		default:
			unlisted = append(unlisted, topic.Name)
		}
	}
	c.hidden = hiddenAmong(ctx, c.source, unlisted)
	return counts
}

// hiddenAmong tells the topics that a cluster hides from those that it does not have.
func hiddenAmong(ctx context.Context, cluster *upstream.Cluster, unlisted []string) []string {
	return nonEmpty(inParallel(unlisted, func(name string) string {
		if _, err := cluster.Resolve(ctx, name, [16]byte{}); errors.Is(err, kerr.TopicAuthorizationFailed) {
			return name
		}
		return ""
	}))
}

// checkMirror is for a day without a switch, which would wait for the mirror instead.
func (c *checker) checkMirror(ctx context.Context) {
	if c.sourceErr != nil || c.targetErr != nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	m := newMirror(c.clusters, c.mirrored)
	_, err := m.aim(ctx)
	if err == nil {
		err = c.unwatchable()
	}
	if err != nil {
		c.add(httpapi.Warning, "mirror", "a planned switch cannot tell whether it has caught up: "+err.Error(), mendUnwatchable)
		return
	}
	for deadline := time.Now().Add(mirrorGrace); ; time.Sleep(pollInterval) {
		behind, err := m.behind(ctx)
		switch {
		case len(behind) == 0 && err == nil:
			c.add(httpapi.Fine, "mirror", fmt.Sprintf("it has the last records of %s", countOf(len(c.mirrored), "partition")), "")
		case otherOffsets(behind):
			c.add(httpapi.Failure, "mirror", "it lacks "+describeBehind(behind), mendOtherOffsets)
		case time.Now().Before(deadline) && ctx.Err() == nil:
			continue
		default:
			c.add(httpapi.Warning, "mirror", fmt.Sprintf("after %s it lacks %s", mirrorGrace, describeBehind(behind)), mendMirror)
		}
		return
	}
}

const (
	mendMirror       = "check that a mirror copies these topics under the same names, or leave them out with --skip-topic"
	mendUnwatchable  = "grant the sidecar's own principal Read on these topics on both clusters, or leave them out with --skip-topic"
	mendOtherOffsets = "remove upstream.standby.same_offsets, or mirror these topics anew; consumers would skip records"
)

// unwatchable keeps a credential that sees no topics from finding the mirror caught up.
func (c *checker) unwatchable() error {
	if len(c.hidden) > 0 {
		return errors.New("the sidecar's own principal may not see " + some(c.hidden))
	}
	return nil
}

func otherOffsets(goals []*goal) bool {
	return slices.ContainsFunc(goals, func(g *goal) bool { return errors.Is(g.err, errOtherOffsets) })
}

// Absence says what a switch that does not wait for the mirror leaves behind.
func Absence(old standby.Side) string {
	return fmt.Sprintf("what the %s acknowledged and the mirror had not copied is absent until the %s returns and the mirror copies it", old, old)
}

func section(side standby.Side) string {
	if side == standby.Standby {
		return "upstream.standby"
	}
	return "upstream"
}

// some lists the first few names.
func some(names []string) string {
	if len(names) > maxNames {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:maxNames], ", "), len(names)-maxNames)
	}
	return strings.Join(names, ", ")
}

func countOf(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
