package e2e

import (
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/test/harness"
)

// tokenScene is an issuer, and a fake cluster that accepts the unexpired tokens that it has been told of.
type tokenScene struct {
	t        *testing.T
	issuer   *httptest.Server
	key      ed25519.PrivateKey
	cluster  *harness.Cluster
	relay    *harness.Relay
	topic    string
	accepted sync.Map // token → expiry
}

func startTokenScene(t *testing.T) *tokenScene {
	s := &tokenScene{t: t, cluster: harness.StartFake(t, kfake.NumBrokers(1))}
	_, s.key, _ = ed25519.GenerateKey(nil)
	s.issuer = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/keys" {
			_ = json.NewEncoder(w).Encode(jose.JSONWebKeySet{Keys: []jose.JSONWebKey{{Key: s.key.Public()}}})
		} else {
			fmt.Fprintf(w, `{"jwks_uri": "http://%s/keys"}`, r.Host)
		}
	}))
	t.Cleanup(s.issuer.Close)
	s.topic, s.relay = harness.CreateTopic(t, s.cluster, 1), harness.StartRelay(t, s.cluster)
	s.cluster.Fake.Control(func(request kmsg.Request) (kmsg.Response, error, bool) {
		response := request.ResponseKind()
		if authenticate, ok := request.(*kmsg.SASLAuthenticateRequest); ok {
			expiry, known := s.accepted.Load(string(authenticate.SASLAuthBytes))
			if !known || time.Now().After(expiry.(time.Time)) {
				response.(*kmsg.SASLAuthenticateResponse).ErrorCode = kerr.SaslAuthenticationFailed.Code
			}
		} else if request.Key() != kmsg.SASLHandshake.Int16() {
			return nil, nil, false
		}
		s.cluster.Fake.KeepControl()
		return response, nil, true
	})
	return s
}

func bearer(token string) string {
	return "n,,\x01auth=Bearer " + token + "\x01logicalCluster=lkc-1\x01\x01"
}

func (s *tokenScene) claims(subject string, life time.Duration) jwt.Claims {
	return jwt.Claims{
		ID: harness.UniqueName(s.t), Issuer: s.issuer.URL, Subject: subject, Audience: jwt.Audience{"kafka"}, Expiry: jwt.NewNumericDate(time.Now().Add(life)),
	}
}

func (s *tokenScene) sign(key ed25519.PrivateKey, claims jwt.Claims) string {
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.EdDSA, Key: key}, &jose.SignerOptions{EmbedJWK: true})
	if err != nil {
		s.t.Fatal(err)
	}
	token, err := jwt.Signed(signer).Claims(claims).Serialize()
	if err != nil {
		s.t.Fatal(err)
	}
	return token
}

func (s *tokenScene) issue(claims jwt.Claims) string {
	token := s.sign(s.key, claims)
	s.accepted.Store(bearer(token), claims.Expiry.Time())
	return token
}

func (s *tokenScene) try(sidecar *harness.Sidecar, token string) (*harness.Conn, error) {
	conn := harness.Dial(s.t, sidecar.Addr)
	return conn, conn.Authenticate("OAUTHBEARER", bearer(token))
}

func (s *tokenScene) dial(sidecar *harness.Sidecar, token string) *harness.Conn {
	s.t.Helper()
	conn, err := s.try(sidecar, token)
	if err != nil {
		s.t.Fatal(err)
	}
	awaitSavedSecrets(s.t, sidecar)
	return conn
}

func (s *tokenScene) sidecar() *harness.Sidecar {
	return harness.StartSidecar(s.t, s.relay, harness.SidecarOptions{
		Upstream: "sasl: {mechanism: OAUTHBEARER, as_client: true}", Config: "sasl: {oauth: {issuer: '" + s.issuer.URL + "'}}", Rule: outageAttemptsRule,
	})
}

func TestIdentityNewTokensAreCheckedByTheIssuersRememberedKeys(t *testing.T) {
	t.Parallel()
	s := startTokenScene(t)
	sidecar, first := s.sidecar(), s.issue(s.claims("ann", time.Hour))
	checkProduce(t, s.dial(sidecar, first), s.topic, "healthy", nil)
	_, stranger, _ := ed25519.GenerateKey(nil)
	if _, err := s.try(sidecar, s.sign(stranger, s.claims("ann", time.Hour))); !errors.Is(err, kerr.SaslAuthenticationFailed) {
		t.Errorf("a token that the cluster rejects got %v", err)
	}
	s.accepted.Store(bearer("opaque"), time.Now().Add(time.Hour))
	nameless := s.dial(sidecar, "opaque")
	checkProduce(t, nameless, s.topic, "nameless", nil)

	s.relay.Down()
	checkNoCustody(t, nameless, s.topic)
	s.dial(sidecar, s.issue(s.claims("ann", time.Hour))) // by now the keys are stored
	s.issuer.Close()
	sidecar.Restart()
	otherAudience, otherIssuer, endless := s.claims("ann", time.Hour), s.claims("ann", time.Hour), s.claims("ann", time.Hour)
	otherAudience.Audience, otherIssuer.Issuer, endless.Expiry = jwt.Audience{"mail"}, "https://example.com", nil
	for what, token := range map[string]string{
		"another key": s.sign(stranger, s.claims("ann", time.Hour)), "an expired token": s.sign(s.key, s.claims("ann", -time.Second)),
		"another audience": s.sign(s.key, otherAudience), "another issuer": s.sign(s.key, otherIssuer), "no expiry": s.sign(s.key, endless),
		"a principal never seen": s.sign(s.key, s.claims("bob", time.Hour)), "no signature": first[:strings.LastIndex(first, ".")+1],
	} {
		_, err := s.try(sidecar, token)
		checkUnchecked(t, what, err)
	}
	checkCustody(t, s.dial(sidecar, s.issue(s.claims("ann", time.Hour))), s.topic, harness.PlainBatch("spooled"))
	s.relay.Up()
	harness.CheckInOrder(t, harness.WaitRecords(t, s.cluster, s.topic, 3), []string{"healthy", "nameless", "spooled"})
	checkNoSecretOnDisk(t, sidecar, first[strings.LastIndex(first, "."):])
}

func TestIdentityAnExpiredTokenIsAnOutage(t *testing.T) {
	t.Parallel()
	s := startTokenScene(t)
	file := doorFile(t, s.issue(s.claims("sidecar", time.Hour)))
	own := harness.StartSidecar(t, s.relay, harness.SidecarOptions{
		Upstream: "sasl: {mechanism: OAUTHBEARER, extensions: {logicalCluster: lkc-1}, token_file: '" + file + "'}", Rule: outageAttemptsRule,
	})
	checkProduce(t, harness.Dial(t, own.Addr), s.topic, "own", nil)
	harness.WriteFile(t, file, s.issue(s.claims("sidecar", -time.Second)))

	sidecar, brief := s.sidecar(), s.claims("ann", 5*time.Second)
	ann := s.dial(sidecar, s.issue(brief))
	checkProduce(t, ann, s.topic, "healthy", nil)
	s.relay.Down()
	harness.Eventually(t, "the token expires", func() bool { return time.Now().After(brief.Expiry.Time()) })
	checkCustody(t, ann, s.topic, harness.PlainBatch("spooled"))
	s.relay.Up()
	ann.WaitClosed() // so that its client brings a new one
	s.dial(sidecar, s.issue(s.claims("ann", time.Hour)))
	harness.CheckInOrder(t, harness.WaitRecords(t, s.cluster, s.topic, 3), []string{"own", "healthy", "spooled"})

	own.WaitLog("counts as an outage")
	checkCustody(t, harness.Dial(t, own.Addr), s.topic, harness.PlainBatch("waits"))
}
