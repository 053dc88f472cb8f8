package schema

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/weirmq/weir/internal/kafka/wire"
)

// maxAnswers bounds what a Session remembers.
const maxAnswers = 1024

// ErrNoRegistry is the error for a frame when there is no registry to ask.
var ErrNoRegistry = errors.New("names a schema, and proxy.yaml has no schema_registry")

// Session works on records that had all arrived at one time. It is not safe for concurrent use.
// Its errors go on a sentence such as "the value".
type Session struct {
	registry *Registry
	since    time.Time
	answers  map[need]answer
	subjects map[[2]string]string

	// Without patience left, a lookup is started and not waited for.
	ctx      context.Context
	patience time.Duration
}

// Session returns one that never waits, for records that had arrived by since.
func (r *Registry) Session(since time.Time) *Session { return &Session{registry: r, since: since} }

// PatientSession returns one for the records that exist now. It waits for lookups, up to patience in all, but not for a registry that fails.
func (r *Registry) PatientSession(ctx context.Context, patience time.Duration) *Session {
	return &Session{registry: r, since: time.Now(), ctx: ctx, patience: patience}
}

func (s *Session) ask(n need) answer {
	a, asked := s.answers[n]
	if asked {
		return a
	}
	if !n.id.isGUID() && n.id.Number > math.MaxInt32 {
		return answer{} // no registry gives out such a number, and some cannot parse it
	}
	a = s.registry.ask(n, s.since)
	for a.pending != nil && s.patience > 0 {
		start := time.Now()
		until := start.Add(s.patience)
		if a.pending.Failed() && a.pending.retryBy.Before(until) {
			until = a.pending.retryBy
		}
		ended := a.pending.Wait(s.ctx, until)
		s.patience -= time.Since(start)
		if !ended {
			break
		}
		a = s.registry.ask(n, s.since)
	}
	if s.answers == nil || len(s.answers) == maxAnswers {
		s.answers = map[need]answer{}
	}
	s.answers[n] = a
	return a
}

// opened is a part of a record, with the type that it names.
type opened struct {
	frame
	kind    sr.SchemaType
	typ     recordType
	payload []byte
}

// resolve finds the schema of a frame. If subject is set, the schema must be registered under it.
func (s *Session) resolve(id ID, topic, subject string) (*known, error) {
	if s.registry == nil {
		return nil, ErrNoRegistry
	}
	a := s.ask(need{id: id, subject: subject, topic: topic})
	switch {
	case a.pending != nil:
		return nil, fmt.Errorf("names schema %s, and %w", id, a.pending)
	case a.unusable != nil:
		return nil, fmt.Errorf("names schema %s, which cannot be used: %w", id, a.unusable)
	case !a.member && subject != "":
		return nil, fmt.Errorf("names schema %s, which is not registered under the subject %.300q", id, subject)
	case !a.member:
		return nil, fmt.Errorf("names schema %s, which the registry does not have", id)
	case a.known.unusable != nil:
		return nil, fmt.Errorf("names schema %s, which cannot be used: %w", id, a.known.unusable)
	}
	return a.known, nil
}

func (s *Session) open(r *wire.Record, part Part, topic, subject string) (o opened, err error) {
	f, found := frameOf(r, part)
	if !found {
		return o, ErrNoFrame
	}
	k, err := s.resolve(f.id, topic, subject)
	if err != nil {
		return o, err
	}
	o.frame, o.kind = f, k.saved.Type
	o.typ, o.payload, err = k.compiled.open(f)
	return o, o.misfit(err)
}

func (o *opened) misfit(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("does not fit its schema %s: %w", o.id, err)
}

// Strategy says under which subject the schema of a part must be registered.
type Strategy string

// The strategies, named after those of the serializers.
const (
	TopicName       Strategy = "topic_name"        // TOPIC-value, or TOPIC-key
	RecordName      Strategy = "record_name"       // the record's full name
	TopicRecordName Strategy = "topic_record_name" // TOPIC-, and then that name
)

// Check says why a part does not name a schema of its subject, or does not fit that schema.
func (s *Session) Check(r *wire.Record, part Part, topic string, strategy Strategy) error {
	subject := ""
	if strategy == TopicName {
		subject = s.subject(topic, string(part))
	}
	o, err := s.open(r, part, topic, subject)
	if err != nil {
		return err
	}
	if strategy != TopicName {
		subject = o.typ.name()
		if strings.Trim(subject, ".") == "" {
			return fmt.Errorf("names schema %s, which has no name or title to find its subject by", o.id)
		}
		if strategy == TopicRecordName {
			subject = s.subject(topic, subject)
		}
		if _, err := s.resolve(o.id, topic, subject); err != nil {
			return err
		}
	}
	return o.misfit(o.typ.check(o.payload))
}

// subject joins two names. It spares an allocation for each record of a batch.
func (s *Session) subject(topic, name string) string {
	names := [2]string{topic, name}
	if s.subjects[names] == "" {
		if s.subjects == nil || len(s.subjects) == maxAnswers {
			s.subjects = map[[2]string]string{}
		}
		s.subjects[names] = topic + "-" + name
	}
	return s.subjects[names]
}

// Decoded is a part of a record as JSON.
type Decoded struct {
	ID   ID
	Type string // avro, protobuf or json
	Name string // the record's full name, or a JSON Schema's title
	JSON []byte // it may share the record's memory
}

// Decode reads a part by the schema that it names, whatever the subject.
func (s *Session) Decode(r *wire.Record, part Part, topic string, view View) (Decoded, error) {
	o, err := s.open(r, part, topic, "")
	if err != nil {
		return Decoded{}, err
	}
	text, err := o.typ.decode(o.payload, view)
	return Decoded{ID: o.id, Type: strings.ToLower(o.kind.String()), Name: o.typ.name(), JSON: text}, o.misfit(err)
}

// Encode returns what Decode would read as text. The part keeps its frame, unless number names another schema.
// Of a Protobuf schema that it did not name before, the message is the first.
func (s *Session) Encode(r *wire.Record, part Part, number uint32, text []byte) ([]byte, error) {
	r = new(*r)
	if f, found := frameOf(r, part); number != 0 && (!found || f.id != ID{Number: number}) {
		if f.inHeader {
			return nil, fmt.Errorf("has its schema in the header %s; remove that to name another", part.header())
		}
		part.Set(r, append(binary.BigEndian.AppendUint32([]byte{0}, number), 0))
	}
	o, err := s.open(r, part, "", "")
	if err != nil {
		return nil, err
	}
	payload, err := o.typ.encode(text)
	if err != nil {
		return nil, o.misfit(err)
	}
	// An empty part is no tombstone.
	return append([]byte{}, slices.Concat(o.data[:len(o.data)-len(o.payload)], payload)...), nil
}
