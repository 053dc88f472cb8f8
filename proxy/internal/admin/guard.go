package admin

import (
	"crypto/sha256"
	"crypto/subtle"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"strings"

	"github.com/weirmq/weir/config"
	"github.com/weirmq/weir/dlq/manager"
	"github.com/weirmq/weir/internal/httpapi"
	"github.com/weirmq/weir/internal/kafka/auth"
	"github.com/weirmq/weir/internal/sock"
)

// Role is what a caller may do. An operator may do all that the others may.
type Role int

// The roles.
const (
	nobody   Role = iota
	Reporter      // only reports records that a consumer failed on
	Reader        // sees everything but what the policy masks
	Operator      // also changes things
)

func (r Role) String() string { return [...]string{"nobody", "reporter", "reader", "operator"}[r] }

func (r Role) includes(other Role) bool { return r == other || r == Operator }

const minTokenLength = 16

// guard decides who is calling. Without tokens the server is on loopback, and whoever reaches
// it is an operator, except a web page that somebody's browser on this machine has open.
type guard struct {
	tokens map[Role]func() string // that all who have a role share
	users  func() users           // nil without a file
}

func (g guard) open() bool { return len(g.tokens) == 0 && g.users == nil }

// CheckAccess returns the error with which New would refuse the tokens or certificates.
func CheckAccess(access config.AdminAccess) error {
	_, _, err := loadAccess(access, slog.New(slog.DiscardHandler))
	return err
}

// loadAccess returns a nil configuration for plain HTTP.
func loadAccess(access config.AdminAccess, log *slog.Logger) (guard, *tls.Config, error) {
	g, err := newGuard(access, log)
	files := access.TLS
	if err != nil || files == nil {
		return g, nil, err
	}
	secure, err := auth.ServerTLS(auth.TLSFiles{CertFile: files.CertFile, KeyFile: files.KeyFile, CAFile: files.ClientCAFile}, log)
	if err != nil {
		return g, nil, fmt.Errorf("admin.tls: %w", err)
	}
	return g, secure, nil
}

func newGuard(access config.AdminAccess, log *slog.Logger) (guard, error) {
	g := guard{tokens: map[Role]func() string{}}
	for _, t := range []struct {
		role      Role
		key, file string
	}{{Reader, "admin.read_token_file", access.ReadTokenFile}, {Operator, "admin.operator_token_file", access.OperatorTokenFile}} {
		if t.file == "" {
			continue
		}
		secret, err := auth.Secret(t.file, log)
		if err != nil {
			return g, fmt.Errorf("%s: %w", t.key, err)
		}
		token := func() string { return strings.TrimSpace(secret()) }
		if len(token()) < minTokenLength || strings.ContainsAny(token(), "\r\n") {
			return g, fmt.Errorf("%s: a token is one line of at least %d characters; 'openssl rand -hex 24' makes one", t.key, minTokenLength)
		}
		g.tokens[t.role] = token
	}
	if len(g.tokens) == 2 && g.tokens[Reader]() == g.tokens[Operator]() {
		return g, errors.New("admin.read_token_file and admin.operator_token_file hold the same token; give each its own")
	}
	if access.UsersFile == "" {
		return g, nil
	}
	var err error
	g.users, err = auth.Parsed(access.UsersFile, log, parseUsers)
	if err != nil {
		return g, fmt.Errorf("admin.users_file: %w", err)
	}
	if len(g.users()) == 0 && len(g.tokens) == 0 {
		return g, errors.New("admin.users_file names nobody; write a line name:role:token for each user")
	}
	for role, token := range g.tokens {
		if _, taken := g.users()[sha256.Sum256([]byte(token()))]; taken {
			return g, fmt.Errorf("admin.users_file has the token that every %s shares; give each user their own", role)
		}
	}
	return g, nil
}

func (g guard) role(r *http.Request) Role { return g.identify(r).role }

func (g guard) identify(r *http.Request) caller {
	who := g.byToken(r)
	if who.role == Operator && r.Header.Get(httpapi.RoleHeader) == Reader.String() {
		who.role = Reader
	}
	return who
}

func (g guard) byToken(r *http.Request) caller {
	if g.open() {
		return caller{role: Operator}
	}
	given := bearerToken(r)
	if len(given) < minTokenLength {
		return caller{}
	}
	// Hashes have one length, so the comparison does not tell the token's.
	role, hash := nobody, sha256.Sum256([]byte(given))
	for holder, token := range g.tokens {
		if want := sha256.Sum256([]byte(token())); subtle.ConstantTimeCompare(hash[:], want[:]) == 1 {
			role = max(role, holder)
		}
	}
	if role == nobody && g.users != nil { // a token that is shared proves no name
		return g.users()[hash]
	}
	return caller{role: role}
}

func bearerToken(r *http.Request) string {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return ""
	}
	return strings.TrimSpace(token)
}

// authorize returns an HTTP status and the reason if the request is refused.
func (g guard) authorize(r *http.Request, needs Role) (int, error) {
	// A page whose own name is made to resolve to loopback is its own origin, but it cannot change the Host.
	if host := (&url.URL{Host: r.Host}).Hostname(); g.open() && !sock.IsLoopback(host) {
		return http.StatusForbidden, fmt.Errorf("without a token the admin API serves only localhost, not %.100q; set admin.operator_token_file", host)
	}
	if needs == nobody {
		return 0, nil
	}
	if foreign(r) {
		return http.StatusForbidden, errors.New("the admin API does not serve other sites' pages")
	}
	switch role := g.role(r); {
	case role == nobody:
		return http.StatusUnauthorized, errors.New("the admin API needs a valid token, as 'Authorization: Bearer TOKEN'")
	case role.includes(needs):
	case role == Reporter:
		return http.StatusForbidden, fmt.Errorf("this token only reports failures; use one with the role %s", needs)
	default:
		return http.StatusForbidden, fmt.Errorf("this token only reads; use one with the role %s", needs)
	}
	return 0, nil
}

// foreign reports whether a browser says that another origin made the request. Other clients send neither header.
func foreign(r *http.Request) bool {
	if site := r.Header.Get("Sec-Fetch-Site"); site != "" {
		return site != "same-origin" && site != "none"
	}
	origin := r.Header.Get("Origin")
	return origin != "" && origin != "http://"+r.Host && origin != "https://"+r.Host
}

// actor names a caller for the audit log.
func (g guard) actor(r *http.Request) manager.Actor {
	who := g.identify(r)
	actor := manager.Actor{
		Description: who.role.String() + " at " + (&url.URL{Host: r.RemoteAddr}).Hostname(),
		User:        who.name, Claimed: fmt.Sprintf("%.100s", r.Header.Get(httpapi.UserHeader)),
	}
	if r.TLS != nil && auth.CertificateName(*r.TLS) != "" {
		actor.Description += ", certificate " + auth.CertificateName(*r.TLS)
	}
	return actor
}
