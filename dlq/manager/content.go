package manager

import (
	"bytes"
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/internal/jsondoc"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/schema"
)

// content is the part of a filter that looks inside records. A reader's records have been masked by then.
type content struct {
	key     []byte
	headers map[string][]string // for each name, the values of which one must be there
	fields  []field
}

type field struct {
	part   schema.Part
	path   jsondoc.Path
	values []string
}

func byName(terms []dlq.Term) map[string][]string {
	values := map[string][]string{}
	for _, t := range terms {
		values[t.Name] = append(values[t.Name], t.Value)
	}
	return values
}

// contentOf returns nil for a filter that does not look inside.
func contentOf(f *dlq.Filter) (*content, error) {
	if !f.ByContent() {
		return nil, nil
	}
	c := &content{key: f.Key, headers: byName(f.Headers)}
	for name, values := range byName(f.Where) {
		path, inKey, err := dlq.ParseField(name)
		if err != nil {
			return nil, err
		}
		c.fields = append(c.fields, field{schema.Value, path, values})
		if inKey {
			c.fields[len(c.fields)-1].part = schema.Key
		}
	}
	return c, nil
}

// narrowToContent keeps the records that match, and warns if it leaves out one that cannot be searched. warn may be nil.
// A registry that is away is an error, not a reason to leave one out.
func (s *selection) narrowToContent(c *content, warn func(string)) (err error) {
	decoded, unsearched := s.decode(), false
	s.narrow(func(i int) bool {
		unsearched = unsearched || !decoded
		return decoded && s.anyVersion(i, func(r *wire.Record) bool {
			matches, fault := s.matches(c, r)
			if schema.Pending(fault) != nil {
				err = fmt.Errorf("record %s cannot be searched, since it %w", recordID(&s.Meta, i), fault)
			}
			unsearched = unsearched || fault != nil
			return matches
		})
	})
	if unsearched && warn != nil {
		warn("topic " + s.Own().Topic + " has records that cannot be searched, and which may match; list the topic, and choose them by their IDs")
	}
	return err
}

func (s *selection) matches(c *content, r *wire.Record) (matches bool, fault error) {
	if c.key != nil && (r.Key == nil || !bytes.Equal(r.Key, c.key)) {
		return false, nil
	}
	for name, values := range c.headers {
		has := func(h wire.Header) bool {
			return string(h.Key) == name && h.Value != nil && slices.Contains(values, string(h.Value))
		}
		if !slices.ContainsFunc(r.Headers, has) {
			return false, nil
		}
	}
	for _, f := range c.fields {
		found, err := s.has(&f, r)
		if err == nil && !found {
			return false, nil // whatever the fields that cannot be read hold
		}
		if fault == nil || schema.Pending(err) != nil {
			fault = err
		}
	}
	return fault == nil, fault
}

func (f *field) takes(text string) bool { return slices.Contains(f.values, text) }

// has reports whether a record has one of a field's values. It fails if the field cannot be read, and yet may hold one.
func (s *selection) has(f *field, r *wire.Record) (found bool, err error) {
	text := f.part.Of(r)
	if s.isFramed(r, f.part) {
		text, err = s.decoders.unframed(r, f.part, schema.View{})
		if err != nil {
			return false, err
		}
	}
	if jsondoc.Valid(text) {
		doc, err := jsondoc.Parse(text)
		found = slices.ContainsFunc(f.path.Find(doc), f.takes)
		if !found && f.path.MeetsEncoded(doc) {
			err = fmt.Errorf("its %s has %s in another encoding", f.part, f.path)
		}
		return found, err
	}
	if len(f.path) == 0 && text != nil {
		return f.takes(string(text)), nil
	}
	if isBinary(text) || slices.ContainsFunc(f.values, func(value string) bool { return bytes.Contains(text, []byte(value)) }) {
		return false, fmt.Errorf("its %s is not JSON", f.part)
	}
	return false, nil
}

// isBinary reports whether data may hold a value in another form than its text, as Avro and Protobuf hold numbers.
func isBinary(data []byte) bool {
	return !utf8.Valid(data) || slices.ContainsFunc(data, func(c byte) bool { return c < ' ' && c != '\t' && c != '\r' && c != '\n' })
}
