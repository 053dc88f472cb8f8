package auth

import (
	"crypto/hmac"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"crypto/sha512"
	"errors"
	"fmt"
	"hash"
	"log/slog"
	"strings"
	"sync"
)

// Iterations is the least work factor that Kafka accepts, and the one used for passwords kept as plaintext.
const Iterations = 4096

// Credential is what a server keeps of a password, for one SCRAM mechanism.
type Credential struct {
	Salt                 []byte
	Iterations           int
	StoredKey, ServerKey []byte
}

// Users returns a user's credentials for ScramSHA256 or ScramSHA512: none if there is
// no such user, and several while a password is being rotated. Several must share
// their salt and iterations. PLAIN is checked against either kind.
type Users func(name, mechanism string) []Credential

func hashOf(mechanism string) func() hash.Hash {
	if mechanism == ScramSHA512 {
		return sha512.New
	}
	return sha256.New
}

func mac(h func() hash.Hash, key []byte, text string) []byte {
	m := hmac.New(h, key)
	m.Write([]byte(text))
	return m.Sum(nil)
}

// newCredential derives a credential from a password. Like Kafka, it does not normalise it.
func newCredential(mechanism, password string, salt []byte, iterations int) Credential {
	h := hashOf(mechanism)
	salted, err := pbkdf2.Key(h, password, salt, iterations, h().Size())
	if err != nil { // only in FIPS mode, for a short salt: nothing will match
		salted = []byte(rand.Text())
	}
	return SaltedCredential(mechanism, salted, salt, iterations)
}

// SaltedCredential derives a credential from a salted password, as AlterUserScramCredentials carries it.
func SaltedCredential(mechanism string, saltedPassword, salt []byte, iterations int) Credential {
	h := hashOf(mechanism)
	stored := h()
	stored.Write(mac(h, saltedPassword, "Client Key"))
	return Credential{Salt: salt, Iterations: iterations, StoredKey: stored.Sum(nil), ServerKey: mac(h, saltedPassword, "Server Key")}
}

var saltKey = []byte(rand.Text())

// saltFor gives every name a salt that lasts as long as the process, so that an
// unknown user looks like a known one.
func saltFor(name, mechanism string) []byte {
	return mac(sha256.New, saltKey, mechanism+":"+name)[:16]
}

// maxPasswords is how many passwords one user may have at a time.
const maxPasswords = 4

// UserList follows a file of name:password lines. Empty lines and those that
// begin with # are skipped. A name may be listed again with another password.
type UserList struct{ file *watched[*userTable] }

// UsersFile fails unless the file lists a user now. Later, a file of nothing but comments removes the last one.
func UsersFile(path string, log *slog.Logger) (*UserList, error) {
	w, err := watch(log, func(contents [][]byte) (*userTable, error) { return parseUsers(string(contents[0])) }, path)
	if err == nil && len(w.value.passwords) == 0 {
		err = fmt.Errorf("%s: %w", path, errNoUsers)
	}
	return &UserList{w}, err
}

var errNoUsers = errors.New("the file lists no user: add a line name:password")

// Credentials is the list as Users.
func (l *UserList) Credentials(name, mechanism string) []Credential {
	return l.file.get().credentials(name, mechanism)
}

// Passwords returns each user's passwords as the file has them now. The caller must not change them.
func (l *UserList) Passwords() map[string][]string { return l.file.get().passwords }

type userTable struct {
	passwords map[string][]string

	mu      sync.Mutex
	derived map[[2]string][]Credential // by name and mechanism, on first need
}

func parseUsers(text string) (*userTable, error) {
	t := &userTable{passwords: map[string][]string{}, derived: map[[2]string][]Credential{}}
	for i, line := range strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text), "\n") {
		line = strings.TrimSpace(line)
		if line == "" || line[0] == '#' {
			continue
		}
		name, password, _ := strings.Cut(line, ":")
		name, password = strings.TrimSpace(name), strings.TrimSpace(password)
		if name == "" || password == "" {
			return nil, fmt.Errorf("line %d is not name:password", i+1)
		}
		t.passwords[name] = append(t.passwords[name], password)
		if len(t.passwords[name]) > maxPasswords {
			return nil, fmt.Errorf("line %d gives a user more than %d passwords", i+1, maxPasswords)
		}
	}
	if strings.TrimSpace(text) == "" { // as it is for a moment while it is written
		return nil, errNoUsers
	}
	return t, nil
}

func (t *userTable) credentials(name, mechanism string) []Credential {
	t.mu.Lock()
	defer t.mu.Unlock()
	key := [2]string{name, mechanism}
	if t.derived[key] == nil {
		for _, password := range t.passwords[name] {
			t.derived[key] = append(t.derived[key], newCredential(mechanism, password, saltFor(name, mechanism), Iterations))
		}
	}
	return t.derived[key]
}
