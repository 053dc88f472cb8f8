package manager

import (
	"bytes"
	"fmt"
	"slices"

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

// narrowToContent keeps the records that match. A batch that cannot be decoded has none.
// unread says that a record was left out which could not be searched. A registry that is away is an error, not a reason to leave one out.
func (s *selection) narrowToContent(c *content) (unread bool, err error) {
	decoded := s.decode()
	s.narrow(func(i int) bool {
		return decoded && s.anyVersion(i, func(r *wire.Record) bool {
			matches, fault := s.matches(c, r)
			if schema.Pending(fault) != nil {
				err = fmt.Errorf("record %s cannot be searched, since it %w", recordID(&s.Meta, i), fault)
			}
			unread = unread || fault != nil
			return matches
		})
	})
	return unread, err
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
		found, err := s.find(&f, r)
		if err != nil || !slices.ContainsFunc(found, func(text string) bool { return slices.Contains(f.values, text) }) {
			return false, err
		}
	}
	return true, nil
}

// find returns what a record has in a field. It fails if the part cannot be read, and yet may hold one of the field's values.
func (s *selection) find(f *field, r *wire.Record) (found []string, err error) {
	text := f.part.Of(r)
	if s.isFramed(r, f.part) {
		text, err = s.decoders.unframed(r, f.part, schema.View{})
		if err != nil {
			return nil, err
		}
	}
	if jsondoc.Valid(text) {
		doc, err := jsondoc.Parse(text)
		return f.path.Find(doc), err
	}
	if len(f.path) == 0 && text != nil {
		return []string{string(text)}, nil
	}
	if slices.ContainsFunc(f.values, func(value string) bool { return bytes.Contains(text, []byte(value)) }) {
		return nil, fmt.Errorf("its %s is not JSON", f.part)
	}
	return nil, nil
}
