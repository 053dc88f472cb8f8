package principal

import (
	"context"
	"crypto/hmac"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/weirmq/weir/internal/store"
)

const (
	recordFormat = 1
	maxHashes    = 16
	storeTimeout = 2 * time.Second
)

// record is what the store keeps of a principal, as JSON under "principal:" and its ID. In Redis the namespace shares it.
type record struct {
	Format     int    `json:"format"`
	Salt       []byte `json:"salt"` // one for all hashes, so that a check derives one key
	Iterations int    `json:"iterations"`
	Hashes     []hash `json:"hashes"` // oldest first
	// Mechanism is the one under which the cluster last accepted a password.
	Mechanism string `json:"mechanism,omitempty"`
	// Tokens is set once the cluster has accepted one, and until it rejects one that it had accepted.
	Tokens *tokenKind `json:"tokens,omitempty"`
}

// hash is PBKDF2-HMAC-SHA256 of a secret's digest.
type hash struct {
	Key     []byte    `json:"key"`
	Token   bool      `json:"token,omitempty"`
	Expires time.Time `json:"expires,omitzero"`
}

// tokenKind describes the tokens that the cluster takes from a principal. Its issuer signs others, for other services.
type tokenKind struct {
	Issuer   string   `json:"issuer"`
	Audience []string `json:"audience"`
}

func (rec *record) keyOf(s *secret) []byte {
	key, err := pbkdf2.Key(sha256.New, string(s.digest[:]), rec.Salt, rec.Iterations, sha256.Size)
	if err != nil { // only in FIPS mode, for a short salt: nothing will match
		return []byte(rand.Text())
	}
	return key
}

func (rec *record) index(key []byte) int {
	return slices.IndexFunc(rec.Hashes, func(h hash) bool { return hmac.Equal(h.Key, key) })
}

// remembered keeps the principals' records.
type remembered struct {
	values store.Values
	// turn is held while a client's claim is hashed, so that guessing takes one core at most.
	turn chan struct{}
	// changing is held from reading a record until it is written.
	changing sync.Mutex
}

// load returns a new record if there is none, or it is damaged.
func (m *remembered) load(ctx context.Context, name string) (record, error) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	data, err := m.values.Get(ctx, "principal:"+idOf(name))
	if err != nil {
		return record{}, fmt.Errorf("the store cannot be read: %w", err)
	}
	var rec record
	err = json.Unmarshal(data, &rec)
	switch {
	case rec.Format > recordFormat:
		return record{}, errors.New("what is remembered of the principal " + store.ErrNewerFormat.Error())
	case err != nil || rec.Format != recordFormat:
		return record{Format: recordFormat, Salt: []byte(rand.Text()), Iterations: hashIterations}, nil
	}
	return rec, nil
}

func (m *remembered) store(ctx context.Context, name string, rec record) error {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	data, err := json.Marshal(rec)
	if err != nil {
		return err
	}
	return m.values.Put(ctx, "principal:"+idOf(name), data)
}

// match returns the secret's hash if the record has it, and otherwise nil.
func (m *remembered) match(ctx context.Context, rec record, s *secret) []byte {
	if len(rec.Hashes) == 0 {
		return nil
	}
	select {
	case m.turn <- struct{}{}:
		defer func() { <-m.turn }()
	case <-ctx.Done():
		return nil
	}
	if key := rec.keyOf(s); rec.index(key) >= 0 {
		return key
	}
	return nil
}

// save takes in all of a principal's secrets that the cluster accepts now. Its other passwords are forgotten, since
// a new one usually means that the old one was replaced. Other tokens stay until they expire.
func (m *remembered) save(ctx context.Context, name string, accepted []secret) error {
	m.changing.Lock()
	defer m.changing.Unlock()
	rec, err := m.load(ctx, name)
	if err != nil {
		return err
	}
	now, hasPassword := time.Now(), slices.ContainsFunc(accepted, func(s secret) bool { return s.password != "" })
	rec.Hashes = slices.DeleteFunc(rec.Hashes, func(h hash) bool {
		return !h.Token && hasPassword || !h.Expires.IsZero() && h.Expires.Before(now)
	})
	for _, s := range accepted {
		isToken := s.password == ""
		switch {
		case isToken && s.remembered:
			continue
		case isToken:
			rec.Tokens = &tokenKind{s.claims.Issuer, s.claims.Audience}
		default:
			rec.Mechanism = s.mechanism
		}
		if s.listed { // the file speaks for it, and for no longer than it is there
			continue
		}
		if key := rec.keyOf(&s); rec.index(key) < 0 {
			rec.Hashes = append(rec.Hashes, hash{key, isToken, s.claims.Expires})
		}
	}
	rec.Hashes = rec.Hashes[max(len(rec.Hashes)-maxHashes, 0):]
	return m.store(ctx, name, rec)
}

// forget removes a secret, if it was remembered. With a token that has not expired go all of the principal's tokens.
func (m *remembered) forget(ctx context.Context, name string, s *secret) error {
	rec, err := m.load(ctx, name)
	if err != nil || s.expired(time.Now()) {
		return err
	}
	key := m.match(ctx, rec, s)
	revokesTokens := s.password == "" && (key != nil || s.sessions > 0 || !s.accepted.IsZero())
	if key == nil && !revokesTokens {
		return nil
	}
	m.changing.Lock()
	defer m.changing.Unlock()
	rec, err = m.load(ctx, name)
	if err != nil {
		return err
	}
	rec.Hashes = slices.DeleteFunc(rec.Hashes, func(h hash) bool { return hmac.Equal(h.Key, key) || h.Token && revokesTokens })
	if revokesTokens {
		rec.Tokens = nil
	}
	return m.store(ctx, name, rec)
}
