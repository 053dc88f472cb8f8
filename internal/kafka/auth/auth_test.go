package auth

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/internal/kafka/auth/authtest"
)

func write(t testing.TB, path, text string) string {
	t.Helper()
	if path == "" {
		path = filepath.Join(t.TempDir(), "file")
	}
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func newServer(t testing.TB, usersFile string) *Server {
	t.Helper()
	users, err := UsersFile(usersFile, nil)
	if err != nil {
		t.Fatal(err)
	}
	return &Server{Mechanisms: []string{Plain, ScramSHA256, ScramSHA512}, Users: users.Credentials}
}

func authenticate(t *testing.T, session *Session, login Login) (time.Duration, error) {
	t.Helper()
	mechanism, err := NewMechanism(login, nil)
	if err != nil {
		t.Fatal(err)
	}
	return Authenticate(t.Context(), mechanism, "", func(_ context.Context, req kmsg.Request) (kmsg.Response, error) {
		req.SetVersion(req.MaxVersion())
		if handshake, ok := req.(*kmsg.SASLHandshakeRequest); ok {
			resp, _ := session.Handshake(handshake)
			return resp, nil
		}
		resp, _ := session.Authenticate(req.(*kmsg.SASLAuthenticateRequest))
		return resp, nil
	})
}

func TestOnlyTheRightPasswordAuthenticates(t *testing.T) {
	server := newServer(t, write(t, "", "\ufeff# users\r\npay: old:pw\r\n\r\npay:new\ra=b,c:x\r\n"))
	for _, mechanism := range server.Mechanisms {
		for _, c := range []struct {
			user, password string
			ok             bool
		}{{"pay", "old:pw", true}, {"pay", "new", true}, {"a=b,c", "x", true}, {"pay", "s3cret", false}, {"nobody", "new", false}} {
			session := server.NewSession()
			_, err := authenticate(t, session, Login{Mechanism: mechanism, Username: c.user, Password: c.password})
			if c.ok != (err == nil) || c.ok != session.Ready() || c.ok != (session.Principal() == c.user) {
				t.Errorf("%s as %s with %s: error %v, principal %q", mechanism, c.user, c.password, err, session.Principal())
			}
			if err != nil && (!Refused(err) || !strings.Contains(err.Error(), "wrong user name or password") || strings.Contains(err.Error(), "s3cret")) {
				t.Errorf("%s: unclear or indiscreet error: %v", mechanism, err)
			}
		}
	}
}

func TestReauthenticationKeepsTheUser(t *testing.T) {
	server := newServer(t, write(t, "", "a:1\nb:2"))
	server.Lifetime = time.Hour
	session := server.NewSession()
	for range 2 {
		if lifetime, err := authenticate(t, session, Login{Mechanism: ScramSHA256, Username: "a", Password: "1"}); err != nil || lifetime != time.Hour {
			t.Fatal(lifetime, err)
		}
		if session.expires = time.Now().Add(-time.Second); session.Ready() {
			t.Fatal("an expired session is ready")
		}
	}
	if _, err := authenticate(t, session, Login{Mechanism: Plain, Username: "b", Password: "2"}); err == nil || session.Ready() {
		t.Fatal("the connection changed its user")
	}
}

func TestSecretFollowsItsFileAndSurvivesAHalfWrite(t *testing.T) {
	path := write(t, "", "one\n")
	secret, err := Secret(path, nil)
	if err != nil {
		t.Fatal(err)
	}
	for _, step := range [][2]string{{"one\n", "one"}, {"", "one"}, {"two\r\n", "two"}} {
		if write(t, path, step[0]); secret() != step[1] {
			t.Errorf("with %q in the file: got %q", step[0], secret())
		}
	}
	if _, err := Secret(write(t, "", "\n"), nil); err == nil {
		t.Error("an empty file was accepted")
	}
}

// handshake returns the name that the server saw, and the client's error.
func handshake(t *testing.T, server *tls.Config, client *ClientTLS) (string, error) {
	t.Helper()
	l, err := tls.Listen("tcp", "127.0.0.1:0", server)
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	go func() {
		if conn, err := l.Accept(); err == nil {
			defer conn.Close()
			if secured := conn.(*tls.Conn); secured.Handshake() == nil {
				_, _ = conn.Write([]byte(CertificateName(secured.ConnectionState()) + "."))
			}
		}
	}()
	raw, err := net.Dial("tcp", l.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	conn, err := client.Secure(t.Context(), raw, l.Addr().String())
	if err != nil {
		return "", err
	}
	defer conn.Close()
	name := make([]byte, 64)
	n, err := conn.Read(name)
	if n > 0 {
		return string(name[:n-1]), nil
	}
	return "", err
}

func TestTLSFollowsItsFiles(t *testing.T) {
	ca := authtest.NewCA(t)
	serverLeaf, clientLeaf := ca.Issue("server"), ca.Issue("first")
	server, err := ServerTLS(TLSFiles{serverLeaf.CertFile, serverLeaf.KeyFile, ca.File}, nil)
	client, err2 := NewClientTLS(TLSFiles{clientLeaf.CertFile, clientLeaf.KeyFile, ca.File}, "", nil)
	if err := errors.Join(err, err2); err != nil {
		t.Fatal(err)
	}
	expect := func(wantName, wantError string) {
		t.Helper()
		name, err := handshake(t, server, client)
		if name != wantName || (wantError != "" && (!Refused(err) || !strings.Contains(err.Error(), wantError))) {
			t.Errorf("got %q, %v; want %q, %s", name, err, wantName, wantError)
		}
	}
	expect("first", "")
	write(t, clientLeaf.KeyFile, "half written")
	expect("first", "")
	clientLeaf.Replace(t, ca.Issue("second"))
	expect("second", "")
	yesterday := time.Now().Add(-24 * time.Hour)
	serverLeaf.Replace(t, ca.IssueUntil(yesterday, "server"))
	expect("", "expired")
	serverLeaf.Replace(t, ca.Issue("server", "other.test"))
	expect("", "127.0.0.1")
	serverLeaf.Replace(t, authtest.NewCA(t).Issue("server"))
	expect("", "unknown authority")
}

func TestClientCredentialsAreCachedAndNeverRedirected(t *testing.T) {
	var calls atomic.Int32
	endpoint := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		id, secret, _ := r.BasicAuth()
		switch {
		case r.URL.Path == "/moved":
			http.Redirect(w, r, "/", http.StatusTemporaryRedirect)
		case r.URL.Path == "/echo":
			http.Error(w, `{"error":"invalid_request","error_description":"`+secret+`"}`, http.StatusBadRequest)
		case r.URL.Path == "/garbled":
			fmt.Fprintf(w, `{"access_token":"token","expires_in":%q}`, secret)
		case id != "weir" || secret != "s3cret" || r.FormValue("scope") != "a b" || r.FormValue("grant_type") != "client_credentials":
			http.Error(w, `{"error":"invalid_client"}`, http.StatusUnauthorized)
		default:
			fmt.Fprintf(w, `{"access_token":"token-%d","expires_in":"3600"}`, calls.Add(1))
		}
	}))
	defer endpoint.Close()
	for _, c := range [][3]string{
		{"/", "s3cret", "token-1"}, {"/", "s3cret-not", "invalid_client"}, {"/moved", "s3cret", "307"},
		{"/echo", "s3cret", "invalid_request"}, {"/garbled", "s3cret", "expires_in"},
	} {
		token, err := tokenSource(Login{OAuth: &OAuthClient{
			TokenURL: endpoint.URL + c[0], ClientID: "weir", ClientSecretFile: write(t, "", c[1]), Scopes: []string{"a", "b"},
		}}, nil)
		if err != nil {
			t.Fatal(err)
		}
		for range 2 {
			if got := fmt.Sprint(token(t.Context())); !strings.Contains(got, c[2]) || strings.Contains(got, "s3cret") {
				t.Errorf("got %s, want %s", got, c[2])
			}
		}
	}
}

func FuzzSession(f *testing.F) {
	f.Add(uint8(0), "\x00a\x00b", "")
	f.Add(uint8(1), "n,,n=a,r=nonce", "c=biws,r=nonce,p=AAAA")
	f.Add(uint8(2), "n,a=b,n=a,r=", "c=,r=,p=")
	server := newServer(f, write(f, "", "a:"+strings.Repeat("unguessable", 4)))
	f.Fuzz(func(t *testing.T, mechanism uint8, first, second string) {
		session := server.NewSession()
		_, _ = session.Handshake(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: server.Mechanisms[mechanism%3]})
		if _, err := session.Step([]byte(first)); err == nil {
			_, _ = session.Step([]byte(second))
		}
		if session.Ready() {
			t.Fatal("authenticated without the password")
		}
	})
}

func FuzzUsersFile(f *testing.F) {
	f.Add("a:b\n# c\n\n d : e:f\r\n")
	f.Add(":\n")
	f.Fuzz(func(t *testing.T, text string) {
		if table, err := parseUsers(text); err == nil && len(table.passwords[""]) > 0 {
			t.Fatal("a user without a name")
		}
	})
}
