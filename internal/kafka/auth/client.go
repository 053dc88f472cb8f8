package auth

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

// The SASL mechanisms. Servers offer the first four.
const (
	Plain       = "PLAIN"
	ScramSHA256 = "SCRAM-SHA-256"
	ScramSHA512 = "SCRAM-SHA-512"
	OAuthBearer = "OAUTHBEARER"
	AWSMSKIAM   = "AWS_MSK_IAM"
	GSSAPI      = "GSSAPI"
)

// maxSASLSteps is more than any mechanism takes.
const maxSASLSteps = 8

// ErrAuthentication is wrapped by every error which says that SASL credentials were refused, or could not be had.
var ErrAuthentication = errors.New("SASL authentication failed")

// ErrNoCredentials is wrapped as well if a token endpoint, a KDC or AWS gave none, so that the broker was not asked.
var ErrNoCredentials = errors.New("there are no credentials to present")

// Login says how a client authenticates.
type Login struct {
	Mechanism string

	// For PLAIN and SCRAM. PasswordFile wins over Password.
	Username, Password, PasswordFile string

	// For OAUTHBEARER, one of the two.
	TokenFile string
	OAuth     *OAuthClient
	// Extensions go with the token.
	Extensions map[string]string

	AWS      *AWSLogin      // for AWS_MSK_IAM; may be nil
	Kerberos *KerberosLogin // for GSSAPI
}

// NewMechanism returns a mechanism that follows the login's files.
func NewMechanism(login Login, log *slog.Logger) (sasl.Mechanism, error) {
	switch login.Mechanism {
	case OAuthBearer:
		token, err := tokenSource(login, log)
		return oauth.Oauth(func(ctx context.Context) (oauth.Auth, error) {
			t, err := token(ctx)
			return oauth.Auth{Token: t, Extensions: login.Extensions}, err
		}), err
	case AWSMSKIAM:
		return newAWSMechanism(*cmp.Or(login.AWS, &AWSLogin{}))
	case GSSAPI:
		return newKerberosMechanism(login.Kerberos, log)
	}
	password := func() string { return login.Password }
	if login.PasswordFile != "" {
		var err error
		password, err = Secret(login.PasswordFile, log)
		if err != nil {
			return nil, err
		}
	}
	if login.Username == "" || password() == "" {
		return nil, fmt.Errorf("%s takes a user name and a password", login.Mechanism)
	}
	scramAuth := func(context.Context) (scram.Auth, error) {
		return scram.Auth{User: login.Username, Pass: password()}, nil
	}
	switch login.Mechanism {
	case Plain:
		return plain.Plain(func(context.Context) (plain.Auth, error) {
			return plain.Auth{User: login.Username, Pass: password()}, nil
		}), nil
	case ScramSHA256:
		return scram.Sha256(scramAuth), nil
	case ScramSHA512:
		return scram.Sha512(scramAuth), nil
	}
	return nil, fmt.Errorf("unknown SASL mechanism %q: use %s, %s, %s, %s, %s or %s",
		login.Mechanism, Plain, ScramSHA256, ScramSHA512, OAuthBearer, AWSMSKIAM, GSSAPI)
}

// cachingMechanism is told when a broker has refused the credentials that it keeps.
type cachingMechanism interface{ refused() }

// Authenticate runs SASL on a connection to addr, for the first time or again. ask sends
// one request on it, at the newest version that both sides know. The lifetime is
// how long the server will honour the session; zero means for ever.
func Authenticate(ctx context.Context, mechanism sasl.Mechanism, addr string,
	ask func(context.Context, kmsg.Request) (kmsg.Response, error),
) (lifetime time.Duration, err error) {
	// Kafka's codes are not wrapped, lest a caller take one for a verdict on its own request.
	refused := func(reason string, kinds ...error) error { return refusal{mechanism.Name(), reason, kinds} }

	session, first, err := mechanism.Authenticate(ctx, addr)
	if err != nil {
		return 0, fmt.Errorf("%w with %s: %w: %s", ErrAuthentication, mechanism.Name(), ErrNoCredentials, err.Error())
	}
	response, err := ask(ctx, &kmsg.SASLHandshakeRequest{Mechanism: mechanism.Name()})
	if err != nil {
		return 0, err
	}
	switch handshake := response.(*kmsg.SASLHandshakeResponse); handshake.ErrorCode {
	case 0:
	case kerr.UnsupportedSaslMechanism.Code:
		return 0, refused("the broker offers only "+strings.Join(handshake.SupportedMechanisms, ", "), ErrMechanism)
	case kerr.IllegalSaslState.Code:
		return 0, refused("the broker does not take SASL on this port")
	default:
		return 0, refused(kerr.ErrorForCode(handshake.ErrorCode).Error())
	}
	token, done := first, false
	for range maxSASLSteps {
		response, err := ask(ctx, &kmsg.SASLAuthenticateRequest{SASLAuthBytes: token})
		if errors.Is(err, io.EOF) {
			return 0, refused(ErrHungUp.Error(), ErrHungUp)
		} else if err != nil {
			return 0, err
		}
		resp := response.(*kmsg.SASLAuthenticateResponse)
		if caching, ok := mechanism.(cachingMechanism); ok && resp.ErrorCode != 0 {
			caching.refused()
		}
		if err := kerr.ErrorForCode(resp.ErrorCode); err != nil {
			reason := *cmp.Or(resp.ErrorMessage, new(err.Error()))
			if errors.Is(err, kerr.SaslAuthenticationFailed) {
				return 0, rejection(mechanism.Name(), first, reason)
			}
			return 0, refused(reason)
		}
		token = nil
		if !done {
			done, token, err = session.Challenge(resp.SASLAuthBytes)
		}
		if err != nil {
			return 0, refused(err.Error())
		}
		if done && len(token) == 0 { // GSSAPI is done while it still has a token to send
			return time.Duration(resp.SessionLifetimeMillis) * time.Millisecond, nil
		}
	}
	return 0, refused("the exchange does not end")
}
