package principal

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/weirmq/weir/internal/kafka/auth"
	"github.com/weirmq/weir/internal/store"
)

const (
	keysLife = 15 * time.Minute
	// keysPause is the least time between two requests to the issuer, whatever keys tokens name.
	keysPause = 5 * time.Second
)

// issuerKeys has the issuer's public keys, and keeps them in the store, since the issuer may be away when the cluster is.
type issuerKeys struct {
	issuer *auth.Issuer // or nil
	values store.Values
	log    *slog.Logger

	mu             sync.Mutex // held while they are fetched
	keys           auth.Keys
	tried, fetched time.Time
}

// verify returns nil if the issuer has signed a token of the kind that the cluster has accepted from its principal.
func (k *issuerKeys) verify(ctx context.Context, s *secret, accepted tokenKind) error {
	if k.issuer == nil {
		return errors.New("a new token can be checked without it only if sasl.oauth.issuer is set")
	}
	sameAudience := slices.Equal(slices.Sorted(slices.Values(s.claims.Audience)), slices.Sorted(slices.Values(accepted.Audience)))
	if s.claims.Issuer != accepted.Issuer || !sameAudience {
		return errors.New("the token has another issuer or audience than those that it has accepted")
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	err := k.issuer.Verify(s.token.Token, k.keys, time.Now())
	if errors.Is(err, auth.ErrUnknownKey) {
		k.fetch(ctx)
		err = k.issuer.Verify(s.token.Token, k.keys, time.Now())
	}
	return err
}

// keepFresh runs until ctx ends.
func (k *issuerKeys) keepFresh(ctx context.Context) {
	for {
		k.mu.Lock()
		if time.Since(k.fetched) > keysLife {
			k.fetch(ctx)
		}
		k.mu.Unlock()
		select {
		case <-ctx.Done():
			return
		case <-time.After(2 * keysPause):
		}
	}
}

// fetch replaces the keys with the issuer's or, failing that and any in memory, with the store's. It needs mu.
func (k *issuerKeys) fetch(ctx context.Context) {
	if time.Since(k.tried) < keysPause {
		return
	}
	k.tried = time.Now()
	keys, err := k.issuer.FetchKeys(ctx)
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	name := "issuer:" + idOf(k.issuer.Name)
	if err != nil {
		k.log.Warn("cannot fetch the keys of sasl.oauth.issuer; those remembered stay in use", "error", err)
		if len(k.keys.Keys) == 0 {
			data, _ := k.values.Get(ctx, name) // without them no new token gets in during an outage
			_ = json.Unmarshal(data, &k.keys)
		}
		return
	}
	k.keys = keys
	data, err := json.Marshal(keys)
	if err == nil {
		err = k.values.Put(ctx, name, data)
	}
	if err != nil {
		k.log.Warn("cannot remember the keys of sasl.oauth.issuer", "error", err)
		return
	}
	k.fetched = time.Now()
}
