package auth

import (
	"errors"
	"testing"
)

// A revoked credential gets no custody, also through an outage that follows.
func TestRefusalsThatPassRevokeNothing(t *testing.T) {
	for reason, revoked := range map[string]bool{
		"[fe6e184c]: Access denied":     true,
		"[fe6e184c]: Too many connects": false,
		"[fe6e184c]: Session too short": false,
		"Authentication failed during re-authentication due to invalid credentials": true,
		"Cannot change principals during re-authentication from User.a: User.b":     false,
		"Authentication failed: a connection cannot change its user":                false,
	} {
		err := rejection(AWSMSKIAM, nil, reason)
		if !errors.Is(err, ErrRejected) || Revoked(err) != revoked {
			t.Errorf("%q: rejected %t, revoked %t", reason, errors.Is(err, ErrRejected), Revoked(err))
		}
	}
}
