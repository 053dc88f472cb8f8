package admission

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/weirmq/weir/internal/jsondoc"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/schema"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/policy"
)

// recordRule applies a rule to single records of a topic. An error for which schema.Pending is set is no verdict.
type recordRule struct {
	*policy.Rule
	topic   string
	schemas *schema.Session
}

var errNoKey = errors.New("the record has no key, and records.require_key is set")

func (c *recordRule) check(r *wire.Record) error {
	if size := int64(r.Size()); c.MaxRecordBytes > 0 && size > c.MaxRecordBytes {
		return fmt.Errorf("the record has %d bytes, and max_record_bytes is %d", size, c.MaxRecordBytes)
	}
	return c.Records.Each(func(checks *policy.Records) error { return c.checkContents(r, checks) })
}

func (c *recordRule) checkContents(r *wire.Record, checks *policy.Records) error {
	if checks.RequireKey && len(r.Key) == 0 {
		return errNoKey
	}
	if err := c.checkSchema(r, schema.Key, checks.Schema.Key); err != nil {
		return err
	}
	if r.Value == nil {
		return nil // a tombstone
	}
	for _, name := range checks.RequireHeaders {
		if lastHeader(r, name) == nil {
			return fmt.Errorf("the record lacks the header %q, which records.require_headers names", name)
		}
	}
	if err := c.checkSchema(r, schema.Value, checks.Schema.Value); err != nil {
		return err
	}
	if !checks.ChecksJSON() {
		return nil
	}
	if checks.Schema.Value == "" {
		return checks.CheckValue(schema.Unframed(r, schema.Value))
	}
	decoded, err := c.schemas.Decode(r, schema.Value, c.topic, schema.View{})
	if err != nil {
		return fmt.Errorf("the value %w", err)
	}
	return checks.CheckValue(decoded.JSON)
}

func (c *recordRule) checkSchema(r *wire.Record, part schema.Part, strategy policy.Strategy) error {
	if strategy == "" || part.Of(r) == nil {
		return nil
	}
	if err := c.schemas.Check(r, part, c.topic, schema.Strategy(strategy)); err != nil {
		return fmt.Errorf("the %s %w", part, err)
	}
	return nil
}

// lastHeader picks among repeated headers as Kafka's clients do.
func lastHeader(r *wire.Record, name string) *wire.Header {
	for i := range slices.Backward(r.Headers) {
		if string(r.Headers[i].Key) == name {
			return &r.Headers[i]
		}
	}
	return nil
}

// messageID hashes the topic, a zero byte and the ID. Stores keep the result, so this is part of their format.
func (c *recordRule) messageID(r *wire.Record) (_ store.MessageID, pending error) {
	var id []byte
	switch d := c.Dedupe; {
	case d.Header != "":
		if h := lastHeader(r, d.Header); h != nil {
			id = h.Value
		}
	case r.Value == nil: // a tombstone shares its key with the record that it deletes, and is no duplicate of it
	case d.Key:
		id = r.Key
	default:
		id, pending = c.field(r, strings.Split(d.Field, "."))
	}
	if len(id) == 0 {
		return store.MessageID{}, pending
	}
	sum := sha256.Sum256(append(append(append(make([]byte, 0, 384), c.topic...), 0), id...))
	return store.MessageID(sum[:]), nil
}

// field returns the text of the one field at a path of the value, or nil. Protobuf's zero is no ID: all records that lack one have it.
func (c *recordRule) field(r *wire.Record, path jsondoc.Path) (text []byte, pending error) {
	text = schema.Unframed(r, schema.Value)
	if !jsondoc.Valid(text) {
		decoded, err := c.schemas.Decode(r, schema.Value, c.topic, schema.View{OnlySet: true})
		if schema.Pending(err) != nil {
			return nil, fmt.Errorf("the value %w", err)
		}
		text = decoded.JSON
	}
	if len(text) > jsondoc.MaxBytes {
		return nil, nil
	}
	doc, _ := jsondoc.Parse(text) // what is not JSON has no fields
	if found := path.Find(doc); len(found) == 1 {
		return []byte(found[0]), nil
	}
	return nil, nil
}
