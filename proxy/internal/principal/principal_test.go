package principal

import (
	"encoding/base64"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/weirmq/weir/internal/kafka/auth"
	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/internal/store/bolt"
)

func TestNoClientCanChooseAnothersName(t *testing.T) {
	token := func(claims, pool string) auth.Presented {
		return auth.Presented{
			Mechanism: auth.OAuthBearer, Token: "e30." + base64.RawURLEncoding.EncodeToString([]byte(claims)) + ".",
			Extensions: map[string]string{poolExtension: pool},
		}
	}
	for _, c := range []struct {
		presented     auth.Presented
		cluster, want string // "": refused
	}{
		{token(`{"sub": "ann"}`, ""), "lkc-1", "ann"},
		{token(`{"sub": "ann"}`, "p"), "lkc-1", "ann#pool=p"},
		{token(`{"sub": "ann"}`, "p"), "another", "ann"},
		{token(`{"sub": "ann", "SUB": "root"}`, ""), "", "ann"},
		{token(`{"sub": 7}`, ""), "", passingPrefix},
		{token(`{"sub": "ann#pool=p"}`, ""), "lkc-1", ""},
		{auth.Presented{Mechanism: auth.Plain, User: "ann#pool=p", Password: "p"}, "", ""},
		{auth.Presented{Mechanism: auth.Plain, User: passingPrefix + "00", Password: "p"}, "", ""},
		{auth.Presented{Mechanism: auth.Plain, User: "ann"}, "", ""},
	} {
		name, err := nameOf(c.presented, "sub", c.cluster)
		if isPassing(name) {
			name = passingPrefix
		}
		if (err != nil) != (c.want == "") || err == nil && name != c.want {
			t.Errorf("%+v is %q (%v), want %q", c.presented, name, err, c.want)
		}
	}
}

// The broker keeps the user's connections open, so only a review can tell.
func TestRoutineReviewEndsARemovedUsersSession(t *testing.T) {
	fake := kfake.MustCluster(kfake.NumBrokers(1), kfake.EnableSASL(), kfake.Superuser(auth.Plain, "admin", "admin"), kfake.Superuser(auth.ScramSHA512, "ann", "pw"))
	defer fake.Close()
	cluster, err := upstream.New(upstream.Options{Seeds: fake.ListenAddrs(), PerPrincipal: true})
	must(t, err)
	defer cluster.Close()
	values, err := bolt.Open(t.TempDir(), bolt.Options{MaxBytes: 1 << 20})
	must(t, err)
	defer values.Close()
	r := New(Options{Cluster: cluster, Credentials: Credentials{AsClient: true}, Values: values})
	defer r.Close()

	var ended error
	presented := auth.Presented{Mechanism: auth.ScramSHA512, User: "ann", Password: "pw"}
	session, err := r.Admit(t.Context(), presented, func(why error) { ended = why })
	must(t, err)
	reviewAll := func() {
		t.Helper()
		session.principal.reviewed, session.principal.reviewing = time.Now().Add(-2*reviewEvery), false
		due := r.due(r.all())
		if len(due) != 1 {
			t.Fatalf("%d principals are due", len(due))
		}
		r.review(t.Context(), due[0])
	}
	if reviewAll(); ended != nil {
		t.Fatalf("a user who is still there lost its session: %v", ended)
	}

	client, err := kgo.NewClient(kgo.SeedBrokers(fake.ListenAddrs()...), kgo.SASL(plain.Auth{User: "admin", Pass: "admin"}.AsMechanism()))
	must(t, err)
	defer client.Close()
	_, err = kadm.NewClient(client).AlterUserSCRAMs(t.Context(), []kadm.DeleteSCRAM{{User: "ann", Mechanism: kadm.ScramSha512}}, nil)
	must(t, err)
	if reviewAll(); ended == nil || !session.Clusters[0].Revoked() {
		t.Errorf("the session ended with %v, and revoked is %v", ended, session.Clusters[0].Revoked())
	}
	fake.Close()
	if _, err := r.Admit(t.Context(), presented, nil); err == nil || !strings.Contains(err.Error(), "has not accepted this secret") {
		t.Errorf("in an outage the removed user got %v", err)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
