package auth

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4/jwt"
)

// parseBearer reads the first message of OAUTHBEARER, as RFC 7628 has it:
//
//	n,[a=USER],^Aauth=Bearer TOKEN^A[NAME=VALUE^A]...^A
func parseBearer(message string) (p Presented, err error) {
	malformed := errors.New("malformed OAUTHBEARER message")
	header, pairs, _ := strings.Cut(message, "\x01")
	fields := strings.Split(header, ",")
	if len(fields) != 3 || fields[0] != "n" && fields[0] != "y" {
		return p, malformed
	}
	p.User = strings.TrimPrefix(fields[1], "a=")
	p.Extensions = map[string]string{}
	for pair := range strings.SplitSeq(strings.TrimRight(pairs, "\x01"), "\x01") {
		name, value, _ := strings.Cut(pair, "=")
		if _, repeated := p.Extensions[name]; repeated || name == "" {
			return p, malformed
		}
		p.Extensions[name] = value
	}
	scheme, token, _ := strings.Cut(p.Extensions["auth"], " ")
	delete(p.Extensions, "auth")
	p.Token = strings.TrimSpace(token)
	if !strings.EqualFold(scheme, "Bearer") || p.Token == "" {
		return p, malformed
	}
	return p, nil
}

// Claims is what a JWT says. It is nobody's word until a cluster has accepted the token, or an Issuer has verified it.
type Claims struct {
	Issuer   string
	Audience []string
	Expires  time.Time // zero if it does not say

	all map[string]json.RawMessage
}

// ReadClaims reports whether the token is a JWT. It looks at no signature, and so also reads Kafka's unsecured tokens.
func ReadClaims(token string) (claims Claims, isJWT bool) {
	parts := strings.Split(token, ".")
	if len(parts) != 3 {
		return Claims{}, false
	}
	var registered jwt.Claims
	payload, err := base64.RawURLEncoding.DecodeString(strings.TrimRight(parts[1], "="))
	if err != nil || json.Unmarshal(payload, &claims.all) != nil {
		return Claims{}, false
	}
	// One by one and by their exact names, as brokers read them. One of another type counts as absent.
	_ = json.Unmarshal(claims.all["aud"], &registered.Audience)
	_ = json.Unmarshal(claims.all["exp"], &registered.Expiry)
	claims.Issuer, claims.Audience, claims.Expires = claims.Text("iss"), registered.Audience, registered.Expiry.Time()
	return claims, true
}

// Text returns a claim that is a string, or "".
func (c Claims) Text(name string) (text string) {
	_ = json.Unmarshal(c.all[name], &text)
	return text
}
