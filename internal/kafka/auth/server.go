package auth

import (
	"cmp"
	"crypto/hmac"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/xdg-go/scram"
)

// errCredentials does not say which of the two was wrong.
var errCredentials = errors.New("wrong user name or password")

// ErrUnchecked says that a client's secret could be neither confirmed nor refuted. Its connection is closed with
// no response, since clients take an authentication error as final.
var ErrUnchecked = errors.New("the secret cannot be checked just now")

// Presented is what a client has shown of itself by the end of an exchange.
type Presented struct {
	Mechanism string
	User      string // under OAUTHBEARER, whom the client asks to act as, if anybody
	Listed    bool   // the password is one that Server.Users has

	Password   string // under PLAIN
	Token      string // under OAUTHBEARER
	Extensions map[string]string
}

// Admit has the last word on a client, and may wait. lifetime is how soon the client must authenticate again, or 0.
type Admit func(Presented) (principal string, lifetime time.Duration, err error)

// AdmitListed admits the users that the Server has, and no others.
func AdmitListed(p Presented) (principal string, lifetime time.Duration, err error) {
	if !p.Listed {
		return "", 0, errCredentials
	}
	return p.User, 0, nil
}

// Server says how clients authenticate with SASL.
type Server struct {
	Mechanisms []string // of Plain, ScramSHA256, ScramSHA512 and OAuthBearer
	Users      Users    // may be nil unless SCRAM is offered
	// Lifetime, if set, is how soon a client must authenticate again.
	Lifetime time.Duration
}

// Session is the server's side of SASL on one connection. It does no I/O of its own and is not
// safe for concurrent use. After any error, the caller sends the response that came
// with it, if any, and closes the connection. Errors are fit for the log.
type Session struct {
	// Admit is AdmitListed at first.
	Admit Admit
	// Optional lets the client go without SASL.
	Optional bool

	server    *Server
	principal string
	lifetime  time.Duration
	expires   time.Time

	// The exchange under way.
	mechanism     string
	raw           bool
	conversations []*scram.ServerConversation // one for each of the user's passwords
	opening       scramOpening
}

// NewSession begins a connection. A nil Server gives a session that needs no SASL, and refuses it.
func (s *Server) NewSession() *Session { return &Session{Admit: AdmitListed, server: s} }

// Ready reports whether requests other than ApiVersions and SASL's own may be served.
func (s *Session) Ready() bool {
	if s.server == nil {
		return true
	}
	return (s.principal != "" || s.Optional) && s.mechanism == "" && (s.expires.IsZero() || time.Now().Before(s.expires))
}

// Established reports whether the client has authenticated, and is not doing so again. If its session has expired, it still may.
func (s *Session) Established() bool { return s.Ready() || s.principal != "" && s.mechanism == "" }

// AwaitsToken reports whether the next frame is to bear an OAuth token, which may be longer than any password.
func (s *Session) AwaitsToken() bool { return s.mechanism == OAuthBearer }

// Principal is the name of the user who authenticated, or "".
func (s *Session) Principal() string { return s.principal }

// Raw reports whether the next frame is a bare token for Step, as after SaslHandshake v0.
func (s *Session) Raw() bool { return s.raw }

// Handshake responds to SaslHandshake.
func (s *Session) Handshake(req *kmsg.SASLHandshakeRequest) (*kmsg.SASLHandshakeResponse, error) {
	resp := &kmsg.SASLHandshakeResponse{Version: req.Version}
	if s.server == nil {
		resp.ErrorCode = kerr.IllegalSaslState.Code
		return resp, errors.New("the client began SASL, which this listener is not set up for")
	}
	resp.SupportedMechanisms = s.server.Mechanisms
	switch {
	case s.mechanism != "":
		resp.ErrorCode = kerr.IllegalSaslState.Code
		return resp, errors.New("a second SASL handshake came before the first had ended")
	case !slices.Contains(s.server.Mechanisms, req.Mechanism):
		resp.ErrorCode = kerr.UnsupportedSaslMechanism.Code
		remedy := "use " + strings.Join(s.server.Mechanisms, " or ")
		if s.server.Users == nil && strings.HasPrefix(req.Mechanism, "SCRAM") {
			remedy += ", or list SCRAM's users in a users file"
		}
		return resp, fmt.Errorf("SASL mechanism %.64q is not offered: %s", req.Mechanism, remedy)
	}
	s.mechanism, s.raw = req.Mechanism, req.Version == 0
	return resp, nil
}

// Authenticate responds to SaslAuthenticate. With ErrUnchecked the response is not to be sent.
func (s *Session) Authenticate(req *kmsg.SASLAuthenticateRequest) (*kmsg.SASLAuthenticateResponse, error) {
	resp := &kmsg.SASLAuthenticateResponse{Version: req.Version}
	if s.mechanism == "" {
		resp.ErrorCode, resp.ErrorMessage = kerr.IllegalSaslState.Code, kmsg.StringPtr("SaslHandshake must come first")
		return resp, errors.New("SaslAuthenticate came without a handshake")
	}
	var err error
	resp.SASLAuthBytes, err = s.Step(req.SASLAuthBytes)
	if err != nil {
		resp.ErrorCode, resp.ErrorMessage = kerr.SaslAuthenticationFailed.Code, kmsg.StringPtr("Authentication failed: "+err.Error())
	} else if s.mechanism == "" {
		resp.SessionLifetimeMillis = s.lifetime.Milliseconds()
	}
	return resp, err
}

// Step takes the client's next token and returns the server's.
func (s *Session) Step(token []byte) ([]byte, error) {
	var response string
	var presented Presented
	var err error
	switch s.mechanism {
	case Plain:
		presented, err = s.plain(string(token))
	case OAuthBearer:
		presented, err = parseBearer(string(token))
	default:
		response, presented.User, err = s.scram(string(token))
		if err == nil && presented.User == "" { // more is to come
			return []byte(response), nil
		}
		presented.Listed = true
	}
	if err != nil {
		return nil, err
	}
	presented.Mechanism = s.mechanism
	principal, lifetime, err := s.Admit(presented)
	if err != nil {
		return nil, err
	}
	if s.principal != "" && principal != s.principal {
		return nil, errors.New("a connection cannot change its user")
	}
	*s = Session{Admit: s.Admit, server: s.server, principal: principal, lifetime: cmp.Or(lifetime, s.server.Lifetime)}
	if s.lifetime > 0 {
		s.expires = time.Now().Add(s.lifetime)
	}
	return []byte(response), nil
}

func (s *Session) plain(token string) (Presented, error) {
	parts := strings.Split(token, "\x00")
	if len(parts) != 3 || parts[1] == "" {
		return Presented{}, errors.New("malformed PLAIN message")
	}
	actAs, presented := parts[0], Presented{User: parts[1], Password: parts[2]}
	if actAs != "" && actAs != presented.User {
		return Presented{}, errors.New("a user cannot act as another")
	}
	if s.server.Users == nil {
		return presented, nil
	}
	// Both kinds are always derived, so that the time taken does not tell who exists.
	for _, mechanism := range []string{ScramSHA256, ScramSHA512} {
		credentials := s.credentials(presented.User, mechanism)
		given := newCredential(mechanism, presented.Password, credentials[0].Salt, credentials[0].Iterations)
		for _, known := range credentials {
			presented.Listed = hmac.Equal(given.StoredKey, known.StoredKey) || presented.Listed
		}
	}
	return presented, nil
}

// credentials gives an unknown user one that nothing matches.
func (s *Session) credentials(user, mechanism string) []Credential {
	if found := s.server.Users(user, mechanism); len(found) > 0 {
		return found
	}
	return []Credential{SaltedCredential(mechanism, []byte(rand.Text()), saltFor(user, mechanism), Iterations)}
}

func (s *Session) scram(token string) (response, user string, err error) {
	if s.conversations == nil {
		response, err = s.beginScram(token)
		return response, "", err
	}
	for _, conversation := range s.conversations {
		if conversation.Done() {
			continue
		}
		if response, err := conversation.Step(token); err == nil && conversation.Valid() {
			return response, conversation.Username(), nil
		}
	}
	if response, valid := s.opening.finishWithDoubledNonce(token); valid {
		return response, s.conversations[0].Username(), nil
	}
	return "", "", errCredentials
}

// beginScram starts conversations that differ only in their keys, and so give the same challenge.
func (s *Session) beginScram(token string) (challenge string, err error) {
	hash, nonce := scram.SHA256, rand.Text()
	if s.mechanism == ScramSHA512 {
		hash = scram.SHA512
	}
	var credentials []Credential
	for i := 0; i == 0 || i < len(credentials); i++ {
		server, err := hash.NewServer(func(user string) (scram.StoredCredentials, error) {
			if i == 0 {
				credentials = s.credentials(user, s.mechanism)
			}
			c := credentials[i]
			return scram.StoredCredentials{
				KeyFactors: scram.KeyFactors{Salt: string(c.Salt), Iters: c.Iterations}, StoredKey: c.StoredKey, ServerKey: c.ServerKey,
			}, nil
		})
		if err != nil {
			return "", err
		}
		conversation := server.WithNonceGenerator(func() string { return nonce }).NewConversation()
		// The library's error may quote the message, which may be a password sent by mistake.
		challenge, err = conversation.Step(token)
		if err != nil || conversation.Username() == "" {
			return "", errors.New("malformed SCRAM message")
		}
		if actAs := conversation.AuthzID(); actAs != "" && actAs != conversation.Username() {
			return "", errors.New("a user cannot act as another")
		}
		s.conversations = append(s.conversations, conversation)
	}
	s.opening = scramOpening{mechanism: s.mechanism, first: token, challenge: challenge, serverNonce: nonce, credentials: credentials}
	return challenge, nil
}
