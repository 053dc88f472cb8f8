package principal

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/weirmq/weir/internal/kafka/auth"
)

const (
	// passingPrefix begins the name of a token that does not say whose it is. No other name may hold its last byte.
	passingPrefix = "token\x1f"
	// poolExtension chooses, on Confluent Cloud, the principal that a token's holder acts as.
	poolExtension = "identityPoolId"
	// poolSeparator joins a name and a pool. No other name may hold it, or a client could choose to be somebody else.
	poolSeparator = "#pool="
)

// isPassing reports whether a principal lasts only as long as one token. Nothing may be stored for it: it would never return.
func isPassing(name string) bool { return strings.HasPrefix(name, passingPrefix) }

// secret is a password or a token. The registry's lock guards it once a principal has it.
type secret struct {
	digest    [sha256.Size]byte // tells secrets apart, and never leaves memory
	mechanism string
	user      string
	password  string
	token     oauth.Auth
	claims    auth.Claims

	listed     bool      // the users file has it
	accepted   time.Time // when the cluster last did; zero if it has not in this run
	lifetime   time.Duration
	rejected   bool
	remembered bool // the store has its slow hash, or is about to
	sessions   int  // that it has let in, and that end with it
}

func newPassword(user, password, mechanism string) *secret {
	return &secret{digest: sha256.Sum256([]byte("password:" + password)), mechanism: mechanism, user: user, password: password}
}

func newToken(p auth.Presented) *secret {
	s := &secret{digest: sha256.Sum256([]byte("token:" + p.Token)), mechanism: auth.OAuthBearer}
	s.token = oauth.Auth{Zid: p.User, Token: p.Token, Extensions: p.Extensions}
	s.claims, _ = auth.ReadClaims(p.Token)
	return s
}

// nameOf returns whom a client claims to be. A broker does not tell whom it takes a token for, so the token has to.
func nameOf(p auth.Presented, claim, clusterID string) (string, error) {
	if p.Mechanism != auth.OAuthBearer {
		if p.Password == "" && !p.Listed {
			return "", errors.New("the password is empty")
		}
		return p.User, checkName(p.User)
	}
	claims, _ := auth.ReadClaims(p.Token)
	name, pool := claims.Text(claim), p.Extensions[poolExtension]
	if clusterID != "" && !strings.HasPrefix(clusterID, "lkc-") { // other clusters ignore it, so it must not change a client's team
		pool = ""
	}
	switch {
	case name == "":
		sum := sha256.Sum256([]byte(pool + "\x00" + p.Token))
		return passingPrefix + hex.EncodeToString(sum[:16]), nil
	case pool == "":
		return name, checkName(name)
	}
	return name + poolSeparator + pool, cmp.Or(checkName(name), checkName(pool), checkName(name+pool))
}

func checkName(name string) error {
	if len(name) > maxNameBytes || strings.Contains(name, poolSeparator) || strings.ContainsFunc(name, func(r rune) bool { return r < ' ' }) {
		return fmt.Errorf("a principal's name has at most %d bytes, no control character, and no %q", maxNameBytes, poolSeparator)
	}
	return nil
}

func (s *secret) present() sasl.Mechanism {
	switch s.mechanism {
	case auth.OAuthBearer:
		return s.token.AsMechanism()
	case auth.ScramSHA256:
		return scram.Auth{User: s.user, Pass: s.password}.AsSha256Mechanism()
	case auth.ScramSHA512:
		return scram.Auth{User: s.user, Pass: s.password}.AsSha512Mechanism()
	}
	return plain.Auth{User: s.user, Pass: s.password}.AsMechanism()
}

func (s *secret) expired(now time.Time) bool {
	return !s.claims.Expires.IsZero() && !now.Before(s.claims.Expires)
}

// betterThan prefers what is not rejected, then the token that lasts longer, and then what was accepted later.
func (s *secret) betterThan(other *secret) bool {
	switch {
	case s.rejected != other.rejected:
		return other.rejected
	case !s.claims.Expires.Equal(other.claims.Expires):
		return s.claims.Expires.After(other.claims.Expires)
	}
	return s.accepted.After(other.accepted)
}
