package admin

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/weirmq/weir/internal/kafka/auth"
)

const maxUserNameBytes = 256

// caller is who a token belongs to. The tokens that a role shares have no name.
type caller struct {
	name string
	role Role
}

// users are those of admin.users_file, by their tokens' hashes. So the time of a lookup tells nothing of a token.
type users map[[sha256.Size]byte]caller

// provenName is "" for a caller with neither a token nor a certificate of their own.
func (g guard) provenName(r *http.Request) string {
	name := g.identify(r).name
	if name == "" && r.TLS != nil {
		return auth.CertificateName(*r.TLS)
	}
	return name
}

var roleNames = map[string]Role{"reporter": Reporter, "reader": Reader, "operator": Operator}

// parseUsers reads lines of name:role:token. A name may have several tokens, so that one can replace another.
// Its errors quote nothing, since a token may stand in any field of a wrong line.
func parseUsers(text string) (users, error) {
	if !utf8.ValidString(text) || strings.ContainsRune(text, 0) {
		return nil, errors.New("it is not UTF-8 text; save it as UTF-8")
	}
	found := users{}
	for i, line := range strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text), "\n") {
		line = strings.TrimSpace(line)
		if line == "" || strings.HasPrefix(line, "#") {
			continue
		}
		user, token, err := parseUser(line)
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", i+1, err)
		}
		hash := sha256.Sum256([]byte(token))
		if other, taken := found[hash]; taken && other != user {
			return nil, fmt.Errorf("line %d: an earlier line has the same token; give each user their own", i+1)
		}
		found[hash] = user
	}
	return found, nil
}

func parseUser(line string) (user caller, token string, err error) {
	fields := strings.SplitN(line, ":", 3)
	if len(fields) < 3 {
		return user, "", errors.New("it is not name:role:token")
	}
	user = caller{name: strings.TrimSpace(fields[0]), role: roleNames[strings.ToLower(strings.TrimSpace(fields[1]))]}
	token = strings.TrimSpace(fields[2])
	switch {
	case user.name == "" || len(user.name) > maxUserNameBytes || strings.ContainsFunc(user.name, func(r rune) bool { return !unicode.IsPrint(r) }):
		err = fmt.Errorf("the name must be printable text of 1 to %d bytes", maxUserNameBytes)
	case user.role == nobody:
		err = errors.New("the role, between the first two colons, must be reader, operator or reporter")
	case len(token) < minTokenLength || strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }):
		err = fmt.Errorf("the token must be at least %d ASCII characters, with no space in it and no comment after it; 'openssl rand -hex 24' makes one", minTokenLength)
	}
	return user, token, err
}
