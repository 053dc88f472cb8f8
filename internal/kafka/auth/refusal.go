package auth

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"
)

// An error of Authenticate that wraps ErrAuthentication may wrap these as well.
var (
	// ErrRejected says that the broker has looked at the credentials, and said no.
	ErrRejected = errors.New("the broker rejects the credentials")
	// ErrRevoked comes with ErrRejected, unless the refusal may pass, as when the credentials have only expired.
	ErrRevoked = errors.New("the credentials are wrong or revoked")
	// ErrHungUp says that the broker closed the connection in place of a verdict. Some say no like that, and any may be stopping.
	ErrHungUp = errors.New("the broker closed the connection; check the credentials")
	// ErrMechanism says that the broker does not offer the mechanism.
	ErrMechanism = errors.New("the broker does not offer the mechanism")
)

// refusal has the broker's own words for a message, and its kinds for errors.Is.
type refusal struct {
	mechanism, reason string
	kinds             []error
}

func (r refusal) Error() string {
	return fmt.Sprintf("%v with %s: %s", ErrAuthentication, r.mechanism, r.reason)
}

func (r refusal) Unwrap() []error { return append([]error{ErrAuthentication}, r.kinds...) }

// Reason returns the broker's own words in an error of Authenticate, or "".
func Reason(err error) string {
	r, _ := errors.AsType[refusal](err)
	return strings.TrimPrefix(r.reason, "Authentication failed: ")
}

// Persistent returns an ErrHungUp that has come too often to be chance as the rejection that it stands for.
func Persistent(hungUp error) error {
	r, _ := errors.AsType[refusal](hungUp)
	return rejection(r.mechanism, nil, r.reason)
}

// passingReasons are brokers' phrases for a refusal that the next connection need not meet.
var passingReasons = []string{
	"expired",
	"too many connects", // MSK's limit on the rate of connections
	"session too short", // MSK, about credentials that will soon expire
	"cannot change",     // a session is renewed under another principal, as after a rotation
}

// rejection sorts SASL_AUTHENTICATION_FAILED, which brokers send for any cause. first is the client's first message.
func rejection(mechanism string, first []byte, reason string) error {
	words := strings.ToLower(reason)
	passing := slices.ContainsFunc(passingReasons, func(phrase string) bool { return strings.Contains(words, phrase) })
	switch mechanism {
	case OAuthBearer:
		presented, _ := parseBearer(string(first))
		claims, _ := ReadClaims(presented.Token)
		passing = passing || !claims.Expires.After(time.Now())
	case GSSAPI: // the KDC has just vouched for the principal, so the fault lies with a clock or the broker's key
		passing = true
	}
	if passing {
		return refusal{mechanism, reason, []error{ErrRejected}}
	}
	return refusal{mechanism, reason, []error{ErrRejected, ErrRevoked}}
}

// Revoked reports whether err says that a broker has withdrawn its trust in a password, a token or a certificate.
func Revoked(err error) bool {
	alert, isAlert := errors.AsType[*net.OpError](err)
	return errors.Is(err, ErrRevoked) || isAlert && alert.Op == "remote error" && alert.Err.Error() == "tls: revoked certificate"
}
