package kafkacmd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirmq/weir/cmd/weir/internal/cli/ui"
	"github.com/weirmq/weir/config"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/schema"
	"github.com/weirmq/weir/proxy"
)

// openRegistry returns the registry that the flags name, or nil.
func (f *consumeFlags) openRegistry() (*schema.Registry, error) {
	if f.registry != "" {
		url, err := config.ParseRegistryURL(f.registry)
		if err != nil {
			return nil, fmt.Errorf("--schema-registry %w", err)
		}
		return schema.Open(schema.Options{URL: url})
	}
	if f.registryOf == "" {
		return nil, nil
	}
	cfg, err := config.LoadWithoutUpstream(f.registryOf)
	if err != nil {
		return nil, err
	}
	if cfg.SchemaRegistry == nil {
		return nil, fmt.Errorf("%s has no schema_registry", f.registryOf)
	}
	options, err := proxy.CheckRegistry(cfg)
	if err != nil {
		return nil, err
	}
	return schema.Open(options)
}

// decoder gives the JSON of the records of one poll. Without a registry it gives none.
type decoder struct {
	keys, values *schema.Session
	stderr       io.Writer
}

func newDecoder(ctx context.Context, registry *schema.Registry, patience time.Duration, stderr io.Writer) *decoder {
	return &decoder{registry.PatientSession(ctx, patience), registry.PatientSession(ctx, patience), stderr}
}

// decode returns nil for a part that names no schema. It tells of a value that does, and cannot be decoded.
func (d *decoder) decode(r *kgo.Record) (key, value []byte) {
	record := &wire.Record{Key: r.Key, Value: r.Value}
	for _, h := range r.Headers {
		record.Headers = append(record.Headers, wire.Header{Key: []byte(h.Key), Value: h.Value})
	}
	if decoded, err := d.keys.Decode(record, schema.Key, "", schema.View{}); err == nil {
		key = decoded.JSON
	}
	decoded, err := d.values.Decode(record, schema.Value, "", schema.View{})
	if err != nil && !errors.Is(err, schema.ErrNoFrame) && !errors.Is(err, schema.ErrNoRegistry) {
		fmt.Fprintf(d.stderr, "weir: the value at offset %d of partition %d %s\n", r.Offset, r.Partition, ui.Printable(err.Error()))
	}
	return key, decoded.JSON
}
