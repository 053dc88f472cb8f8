package manager

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/internal/jsondoc"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/schema"
	"github.com/weirmq/weir/policy/mask"
)

// How long one request waits for the registry in all. A record that is only shown can do without its schema.
const (
	showPatience = 3 * time.Second
	needPatience = time.Minute
)

// decoders are those of one request. Keys have their own, since binary keys that only look framed can use up all patience.
type decoders struct {
	hasRegistry bool
	of          map[schema.Part]*schema.Session
}

func (mgr *Manager) newDecoders(ctx context.Context, needed bool) *decoders {
	patience := showPatience
	if needed {
		patience = needPatience
	}
	return &decoders{mgr.schemas != nil, map[schema.Part]*schema.Session{
		schema.Key: mgr.schemas.PatientSession(ctx, patience), schema.Value: mgr.schemas.PatientSession(ctx, patience),
	}}
}

var bothParts = [...]schema.Part{schema.Key, schema.Value}

// decode counts its lookups for no topic, so that they never slow a producer's.
func (d *decoders) decode(r *wire.Record, part schema.Part, view schema.View) (schema.Decoded, error) {
	return d.of[part].Decode(r, part, "", view)
}

// unframed returns what a frame holds, as JSON. JSON behind a frame can be read without its schema.
func (d *decoders) unframed(r *wire.Record, part schema.Part, view schema.View) ([]byte, error) {
	if text := schema.Unframed(r, part); bytes.HasPrefix(text, []byte(`{"`)) && jsondoc.Valid(text) {
		return text, nil
	}
	decoded, err := d.decode(r, part, view)
	return decoded.JSON, err
}

// isFramed is false for a part that a mask has replaced, though a header may still name its schema.
func (s *selection) isFramed(r *wire.Record, part schema.Part) bool {
	return schema.Framed(r, part) && (s.reader == nil || !bytes.Contains(part.Of(r), []byte(mask.Placeholder)))
}

// decodedRecord is record, with the JSON of its key and value.
func (s *selection) decodedRecord(i int) dlq.Record {
	r := s.record(i)
	if s.fault != nil || !s.decoders.hasRegistry {
		return r
	}
	r.Decoded = s.decodeParts(&s.records[i])
	for n, v := range s.versionsOf(i) {
		r.Earlier[n].Decoded = s.decodeParts(&v.Record)
	}
	return r
}

func (s *selection) decodeParts(r *wire.Record) (d dlq.Decoded) {
	d.ValueSchema, d.DecodedValue = s.decodePart(r, schema.Value)
	if described, text := s.decodePart(r, schema.Key); text != nil { // a number's bytes look framed too
		d.KeySchema, d.DecodedKey = described, text
	}
	return d
}

func (s *selection) decodePart(r *wire.Record, part schema.Part) (*dlq.Schema, json.RawMessage) {
	if !s.isFramed(r, part) {
		return nil, nil
	}
	decoded, err := s.decoders.decode(r, part, schema.View{})
	if err != nil {
		return &dlq.Schema{Error: "it " + err.Error()}, nil
	}
	described := &dlq.Schema{ID: decoded.ID.Number, Type: decoded.Type, Name: decoded.Name}
	if decoded.ID != (schema.ID{Number: described.ID}) {
		described.GUID = decoded.ID.String()
	}
	described.Checksums = bytesChecksum(part.Of(r)) + "-" + jsonChecksum(described.ID, decoded.JSON)
	return described, decoded.JSON
}

// showDecoded puts what a record's schemas have decoded into its summary.
func showDecoded(summary *dlq.Summary, r *dlq.Record) {
	summary.DecodedKey = string(shorten(dlq.Data(r.DecodedKey), maxListedKey))
	if r.DecodedValue != nil {
		summary.Decoded, summary.Preview = true, shorten(dlq.Data(r.DecodedValue), maxPreview)
	}
}

// maskRecord applies a mask to what the record's frames hold. A part in which that hides anything becomes its masked JSON,
// and one that cannot be decoded is hidden whole. So the bytes that a reader gets never hold more than the reader may see.
func (d *decoders) maskRecord(m mask.Mask, r wire.Record, hidden *mask.Hidden) wire.Record {
	unframed := r
	for _, part := range bothParts {
		if !schema.Framed(&r, part) {
			continue
		}
		text, err := d.unframed(&r, part, schema.View{Opaque: mask.Placeholder})
		if err == nil {
			part.Set(&unframed, text)
		} else if part == schema.Key && !errors.Is(err, schema.ErrNoRegistry) { // the mask itself hides a value that is not JSON
			unframed.Key = []byte(mask.Placeholder)
		}
	}
	masked := m.Record(unframed, hidden)
	for _, part := range bothParts {
		if !bytes.Contains(part.Of(&masked), []byte(mask.Placeholder)) {
			part.Set(&masked, part.Of(&r))
		}
	}
	return masked
}
