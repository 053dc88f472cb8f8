package policy

import (
	"errors"
	"net/url"
	"strings"
	"time"

	"github.com/weirmq/weir/internal/jsondoc"
	"github.com/weirmq/weir/internal/kafka/wire"
	y "github.com/weirmq/weir/internal/yamlfile"
	"github.com/weirmq/weir/policy/mask"
)

// presets are applied before a rule's other keys. sets lists the keys that each one decides, for Settings.
var presets = map[string]struct {
	apply func(*Rule)
	sets  []string
}{
	"durable": {
		apply: func(r *Rule) {
			r.Acks, r.OnExhausted = AcksAll, Spool
			r.Require = Require{ReplicationFactor: 3, MinInsyncReplicas: 2, NoUncleanElection: true}
		},
		sets: []string{"acks", "on_exhausted", "require.replication_factor", "require.min_insync_replicas", "require.unclean_election"},
	},
	"fast": {
		apply: func(r *Rule) {
			r.Acks, r.OnExhausted = AcksNone, Drop
			r.Retry.Attempts, r.Retry.Deadline = 3, time.Second
		},
		sets: []string{"acks", "on_exhausted", "retry.attempts", "retry.deadline"},
	},
}

// keys is the format of a team's file. The loader, its suggestions, the JSON Schema and Settings all come from these tables.
func (t *Team) keys() y.Value {
	// Building a rule's table costs as much as parsing the rule, so one table serves them all.
	scratch := new(Rule)
	rule := scratch.keys().Located(&scratch.places)
	return y.Object(
		y.Key("team", "The team's name, as it appears in dead letters and metrics.", y.Name(&t.Name)).Required(),
		y.Key("match", "The clients that belong to the team. Omitted: every client.", y.Object(
			y.Key("client_ids", "Globs for the client ID, which is only the client's own claim.", globList(&t.ClientIDs, parseNameGlob)),
			y.Key("principals", "Globs for the name that the client authenticated as.", globList(&t.Principals, parseNameGlob)),
		)),
		y.Key("rules", "The first rule whose topics match applies.", y.List(&t.Rules, func(r **Rule) y.Value {
			*scratch = *DefaultRule(t.Name)
			return rule.Finally(func() { *r = new(*scratch) })
		})).Required(),
	)
}

func (r *Rule) keys() y.Value {
	uncleanAllowed := !r.Require.NoUncleanElection
	return y.Object(
		y.Key("topics", "Globs for topic names: * is any text, ? one character, [a-c] one of those.", globList(&r.Topics, parseTopicGlob)).Required(),
		y.Key("preset", "durable never loses a record, fast never waits. The rule's other keys override it.",
			y.OrOff(&r.Preset, y.Enum(&r.Preset, "durable", "fast").Then(func(y.Position) error {
				presets[r.Preset].apply(r)
				return nil
			}))),
		y.Key("mode", "observe counts and logs what enforce (the default) would do, and changes nothing.", y.Enum(&r.Mode, Enforce, Observe)),
		y.Key("acks", "The weakest acknowledgement allowed: 0, 1 or all (the default).", y.Scalar(&r.Acks, acksSchema(), parseAcks)),
		y.Key("on_weak_acks", "What happens to a client that asks for less. Default upgrade.", y.Enum(&r.OnWeakAcks, Upgrade, Reject)),
		y.Key("require", "Writes to a topic that is weaker than this are refused.", y.OrOff(&r.Require, y.Object(
			y.Key("replication_factor", "The fewest replicas.", y.OrOff(&r.Require.ReplicationFactor, y.Int(&r.Require.ReplicationFactor, 1, 1000))),
			y.Key("min_insync_replicas", "The lowest min.insync.replicas.", y.OrOff(&r.Require.MinInsyncReplicas, y.Int(&r.Require.MinInsyncReplicas, 1, 1000))),
			y.Key("unclean_election", "false refuses a topic with unclean.leader.election.enable; true allows either.",
				y.Bool(&uncleanAllowed).Then(func(y.Position) error {
					r.Require.NoUncleanElection = !uncleanAllowed
					return nil
				})),
		))),
		y.Key("retry", "How long the sidecar tries before on_exhausted.", y.Object(
			y.Key("attempts", "The most attempts that may fail. Default 10.", y.Int(&r.Retry.Attempts, 1, 1_000_000)),
			y.Key("backoff", "The first pause, which then doubles. Default 100ms.", y.Duration(&r.Retry.Backoff, time.Millisecond, time.Hour)),
			y.Key("max_backoff", "The longest pause. Default 2s.", y.Duration(&r.Retry.MaxBackoff, time.Millisecond, time.Hour)),
			y.Key("deadline", "How long a partition may fail. Waiting for a slow cluster does not count. Default 8s.", y.Duration(&r.Retry.Deadline, time.Millisecond, time.Hour)),
		)),
		y.Key("on_exhausted", "What happens to a batch when retries run out. Default spool, which stores it and delivers it later. retry_later has the client try again.",
			y.Enum(&r.OnExhausted, Spool, DeadLetter, RetryLater, Reject, Drop)),
		y.Key("state_custody", "true lets the sidecar hold records of compacted topics, Streams, Connect and MirrorMaker, which by default get retry_later.",
			y.Bool(&r.StateCustody)),
		y.Key("max_record_bytes", "The largest record: key, value and headers, uncompressed.", y.OrOff(&r.MaxRecordBytes, y.Size(&r.MaxRecordBytes, 1, 1<<30))),
		y.Key("records", "Checks on each record.", y.OrOff(&r.Records, r.Records.keys())),
		y.Key("on_invalid", "What happens to a record that fails a check, or that the broker refuses for good. Default reject.",
			y.Enum(&r.OnInvalid, Reject, DeadLetter, Drop)),
		y.Key("on_denied", "What happens when the cluster denies permission. Default reject.", y.Enum(&r.OnDenied, Reject, DeadLetter)),
		y.Key("dedupe", "Writes each message ID once within a window.", y.Optional(&r.Dedupe, (*Dedupe).keys)),
		y.Key("rate", "Slows the team's clients down to this much a second.", y.OrOff(&r.Rate, y.Object(
			y.Key("bytes", "Bytes a second, as sent.", y.OrOff(&r.Rate.Bytes, y.Size(&r.Rate.Bytes, 1, 1<<40))),
			y.Key("records", "Records a second.", y.OrOff(&r.Rate.Records, y.Int(&r.Rate.Records, 1, 1_000_000_000))),
		))),
		y.Key("notify", "A signed webhook for new dead letters and for a spool that starts or ends.", y.Optional(&r.Notify, (*Notify).keys)),
		y.Key("dead_letter_topic", "A topic that gets a copy of each dead letter, with the headers of Kafka Connect.",
			y.OrOff(&r.DeadLetterTopic, y.Scalar(&r.DeadLetterTopic, y.Schema{Type: []string{"string"}, Pattern: topicPattern}, parseTopicName))),
		y.Key("mask", "Fields of stored records that the read role does not see: paths such as card.number, $key, $value or $header.NAME.",
			y.OrOff(&r.Mask, y.Names((*[]mask.Field)(&r.Mask), ",", func(f *mask.Field) y.Value {
				return y.Scalar(f, y.Schema{Type: []string{"string"}}, mask.ParseField)
			}))),
		y.Key("consumer", "Watches consumer groups for a record that they cannot get past.", y.Optional(&r.Consumer, (*Consumer).keys)),
	)
}

func (d *Dedupe) keys() y.Value {
	return y.Object(
		y.Key("header", "The header that holds the message ID.", y.OrOff(&d.Header, y.String(&d.Header).Then(func(y.Position) error {
			if strings.Contains(d.Header, ",") {
				return errors.New("names several headers, and one holds the message ID; keep one")
			}
			return nil
		}))),
		y.Key("key", "true takes the record's key as its message ID.", y.Bool(&d.Key)),
		y.Key("field", "The field of the value that holds it, such as payment.id: in JSON, or in what a registry's schema decodes.",
			y.OrOff(&d.Field, y.Scalar(&d.Field, y.Schema{Type: []string{"string"}}, parseFieldPath))),
		y.Key("window", "How long an ID is remembered. Default 1h.", y.Duration(&d.Window, time.Millisecond, 365*24*time.Hour)),
	).Then(func(y.Position) error {
		if d.Window == 0 {
			d.Window = time.Hour
		}
		if named := d.Header != "" || d.Field != ""; d.Key == named || d.Header != "" && d.Field != "" {
			return errors.New("say where the message ID is with exactly one of header: NAME, key: true and field: PATH")
		}
		return nil
	})
}

func (n *Notify) keys() y.Value {
	return y.Object(
		y.Key("url", "The http or https URL to post to.", y.Secret(&n.URL, parseWebhookURL)).Required(),
		y.Key("secret_file", "A file with the key that signs each call.", y.OrOff(&n.SecretFile, y.Path(&n.SecretFile))),
	)
}

func (c *Consumer) keys() y.Value {
	return y.Object(
		y.Key("groups", "Globs for the groups to watch.", globList(&c.Groups, parseNameGlob)).Required(),
		y.Key("max_deliveries", "Starts at one offset, without a commit, that count as stuck. Default 3.", y.Int(&c.MaxDeliveries, 1, 1000)),
		y.Key("on_poison", "dead_letter finds the record and sets it aside. Default alert, or dead_letter with retry.", y.Enum(&c.OnPoison, Alert, DeadLetter)),
		y.Key("retry", "Sends a failed record to a retry topic after each delay, before it becomes a dead letter.", y.Optional(&c.Retry, (*ConsumerRetry).keys)),
	).Then(func(y.Position) error {
		if c.MaxDeliveries == 0 {
			c.MaxDeliveries = 3
		}
		if c.OnPoison == "" && c.Retry != nil {
			c.OnPoison = DeadLetter
		}
		if c.OnPoison == "" {
			c.OnPoison = Alert
		}
		return nil
	})
}

func globList(dst *[]Glob, parse func(string) (Glob, error)) y.Value {
	return y.Names(dst, ",", globItem(parse)).NotEmpty()
}

func globItem(parse func(string) (Glob, error)) func(*Glob) y.Value {
	return func(g *Glob) y.Value {
		return y.Scalar(g, y.Schema{Type: []string{"string", "number"}}, parse).Then(func(at y.Position) error {
			g.at = at
			return nil
		})
	}
}

func acksSchema() y.Schema {
	return y.Schema{AnyOf: []*y.Schema{
		{Enum: []string{"all", "1", "0", "-1"}},
		{Type: []string{"integer"}, Minimum: new(int64(-1)), Maximum: new(int64(1))},
	}}
}

func parseAcks(text string) (Acks, error) {
	switch strings.ToLower(text) {
	case "0":
		return AcksNone, nil
	case "1":
		return AcksLeader, nil
	case "all", "-1":
		return AcksAll, nil
	}
	return 0, errors.New("is not one of 0, 1, all" + y.Suggest(text, []string{"all"}))
}

func parseFieldPath(text string) (string, error) {
	path, err := jsondoc.ParsePath(text)
	return path.String(), err
}

const topicPattern = `^[a-zA-Z0-9._-]{1,249}$`

func parseTopicName(text string) (string, error) {
	if !wire.LegalTopicName(text) {
		return "", errors.New("is not a topic's name, which holds only letters, digits, '.', '_' and '-'")
	}
	return text, nil
}

func parseWebhookURL(text string) (WebhookURL, error) {
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" {
		return "", errors.New("is not an http or https URL")
	}
	return WebhookURL(text), nil
}

// Schema returns the JSON Schema of a file in the folder: a team's, or one with baselines.
func Schema() ([]byte, error) {
	return y.JSONSchema(new(Team).keys(), "Weir policy", false, baselineFileKeys(new([]*Baseline)))
}
