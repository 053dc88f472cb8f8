package auth

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
)

const (
	issuerTimeout  = 3 * time.Second
	maxIssuerReply = 1 << 20
)

// signatures are those that only the holder of a private key can make.
var signatures = []jose.SignatureAlgorithm{
	jose.RS256, jose.RS384, jose.RS512, jose.PS256, jose.PS384, jose.PS512, jose.ES256, jose.ES384, jose.ES512, jose.EdDSA,
}

// ErrUnknownKey says that none of an issuer's keys has signed a token. The issuer may have a newer one.
var ErrUnknownKey = errors.New("the token is not signed with a key that the issuer is known to have")

// Issuer is the one signer of clients' tokens that the configuration names. No URL or key inside a token is ever used.
type Issuer struct {
	Name    string
	keysURL string
	roots   *ClientTLS
}

// NewIssuer does not contact the issuer. Without keysURL, its OpenID configuration says where its keys are.
func NewIssuer(name, keysURL, caFile string, log *slog.Logger) (*Issuer, error) {
	roots, err := NewClientTLS(TLSFiles{CAFile: caFile}, "", log)
	return &Issuer{name, keysURL, roots}, err
}

// Keys is a JSON Web Key Set. Its members are decoded when they are used, so that one of an unknown type spoils no other.
type Keys struct {
	Keys []json.RawMessage `json:"keys"`
}

// FetchKeys asks the issuer for its public keys.
func (i *Issuer) FetchKeys(ctx context.Context) (keys Keys, err error) {
	ctx, cancel := context.WithTimeout(ctx, issuerTimeout)
	defer cancel()
	from := i.keysURL
	if from == "" {
		from, err = i.discoverKeys(ctx)
		if err != nil {
			return keys, err
		}
	}
	keys, err = getJSON[Keys](ctx, i.roots, from)
	if err == nil && len(keys.Keys) == 0 {
		err = errors.New("the issuer lists no keys")
	}
	return keys, err
}

func (i *Issuer) discoverKeys(ctx context.Context) (string, error) {
	type configuration struct {
		KeysURL string `json:"jwks_uri"`
	}
	found, err := getJSON[configuration](ctx, i.roots, strings.TrimSuffix(i.Name, "/")+"/.well-known/openid-configuration")
	if err != nil {
		return "", err
	}
	own, _ := url.Parse(i.Name) // it has just been used
	keys, err := url.Parse(found.KeysURL)
	if err != nil || keys.Scheme != "https" && keys.Host != own.Host {
		return "", errors.New("the issuer's OpenID configuration has no https jwks_uri")
	}
	return found.KeysURL, nil
}

func getJSON[T any](ctx context.Context, roots *ClientTLS, from string) (body T, err error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, from, nil)
	if err != nil {
		return body, err
	}
	resp, err := roots.httpClient().Do(req)
	if err != nil {
		return body, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return body, fmt.Errorf("%s responded with %d", req.URL.Redacted(), resp.StatusCode)
	}
	err = json.NewDecoder(http.MaxBytesReader(nil, resp.Body, maxIssuerReply)).Decode(&body)
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		err = fmt.Errorf("%s responded with more than the limit of %d MiB; check that it is the issuer's URL", req.URL.Redacted(), maxIssuerReply>>20)
	}
	return body, err
}

// Verify returns nil if one of keys has signed the token, and it is the issuer's and holds now. It must have an expiry.
func (i *Issuer) Verify(token string, keys Keys, now time.Time) error {
	signed, err := jwt.ParseSigned(token, signatures)
	if err != nil {
		return errors.New("the token is not a JWT with a public-key signature")
	}
	for _, raw := range keys.Keys {
		var key jose.JSONWebKey
		if key.UnmarshalJSON(raw) != nil || !key.IsPublic() || key.Use == "enc" {
			continue
		}
		var claims jwt.Claims
		if id := signed.Headers[0].KeyID; id != "" && id != key.KeyID || signed.Claims(key, &claims) != nil {
			continue
		}
		if !now.Before(claims.Expiry.Time()) {
			return errors.New("the token has expired, or has no expiry")
		}
		return claims.Validate(jwt.Expected{Issuer: i.Name, Time: now})
	}
	return ErrUnknownKey
}
