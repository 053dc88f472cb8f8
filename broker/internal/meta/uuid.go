package meta

import (
	"crypto/rand"
	"encoding/base64"
	"fmt"
)

// UUID identifies a topic, a cluster, a data folder or one run of a broker.
// Its text is Kafka's: URL-safe base64 without padding.
type UUID [16]byte

// NewUUID returns a random ID whose text cannot be mistaken for a flag.
func NewUUID() UUID {
	for {
		var id UUID
		_, _ = rand.Read(id[:]) // documented never to fail
		if id.String()[0] != '-' {
			return id
		}
	}
}

func (id UUID) String() string { return base64.RawURLEncoding.EncodeToString(id[:]) }

// MarshalText implements encoding.TextMarshaler.
func (id UUID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (id *UUID) UnmarshalText(text []byte) error {
	raw, err := base64.RawURLEncoding.AppendDecode(nil, text)
	if err != nil || len(raw) != len(id) {
		return fmt.Errorf("%.40q is not an ID of 22 base64 characters", text)
	}
	copy(id[:], raw)
	return nil
}
