package e2e

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirmq/weir/test/harness"
)

const notifySecret = "a key that both sides know"

// notifyReceiver checks signatures, and holds every call until it is opened.
type notifyReceiver struct {
	mu     sync.Mutex
	open   bool
	held   int
	events []string
}

func (n *notifyReceiver) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	mac := hmac.New(sha256.New, []byte(notifySecret))
	fmt.Fprintf(mac, "%s.%s.%s", r.Header.Get("Webhook-Id"), r.Header.Get("Webhook-Timestamp"), body)
	var call struct {
		Team   string
		Events []struct {
			Kind, Reason string
			Records      int
		}
	}
	if r.Header.Get("Webhook-Signature") != "v1,"+base64.StdEncoding.EncodeToString(mac.Sum(nil)) || json.Unmarshal(body, &call) != nil {
		w.WriteHeader(http.StatusUnauthorized)
		return
	}
	n.mu.Lock()
	if !n.open {
		n.held++
		n.mu.Unlock()
		<-r.Context().Done()
		return
	}
	defer n.mu.Unlock()
	for _, e := range call.Events {
		n.events = append(n.events, fmt.Sprint(call.Team, " ", e.Kind, " ", e.Reason, e.Records))
	}
}

func (n *notifyReceiver) await(t *testing.T, what string, holds func() bool) {
	t.Helper()
	harness.Eventually(t, what, func() bool {
		n.mu.Lock()
		defer n.mu.Unlock()
		return holds()
	})
}

func TestNotifyAndCopiesOutliveAKill(t *testing.T) {
	dlqEachStore(t, func(t *testing.T, storeConfig string) {
		cluster, receiver := harness.SharedBroker(t), &notifyReceiver{}
		topic, deadTopic, relay := harness.CreateTopic(t, cluster, 1), harness.CreateTopic(t, cluster, 1), harness.StartRelay(t, cluster)
		hook := httptest.NewServer(receiver)
		t.Cleanup(hook.Close)
		secretFile := filepath.Join(t.TempDir(), "secret")
		harness.WriteFile(t, secretFile, notifySecret+"\n")
		sidecar := harness.StartSidecar(t, relay, harness.SidecarOptions{Config: storeConfig, Rule: fmt.Sprintf(
			"%s\non_exhausted: spool\nrecords: {require_key: true}\ndead_letter_topic: %s\nnotify: {url: '%s/token-in-path', secret_file: '%s'}",
			dlqOutageRule, deadTopic, hook.URL, secretFile)})

		relay.OnProduce(func(harness.Request) harness.Fault { return harness.Refuse(kerr.NotEnoughReplicas) })
		dlqSend(t, sidecar, harness.Sarama, &kgo.Record{Topic: topic, Key: []byte("k"), Value: []byte("spooled")})
		if storeConfig == "" { // in Redis the killed sidecar's claim on the call would have to run out first
			receiver.await(t, "a call hangs", func() bool { return receiver.held > 0 })
		}
		dlqSend(t, sidecar, harness.Sarama, &kgo.Record{Topic: topic, Value: []byte("keyless")})
		sidecar.Kill()

		receiver.await(t, "the receiver opens", func() bool { receiver.open = true; return true })
		relay.OnProduce(func(harness.Request) harness.Fault { return harness.Pass })
		sidecar.Restart()
		want := []string{"test spool_started 0", "test dead_letters invalid1", "test spool_ended 0"}
		receiver.await(t, "the spool has ended", func() bool { return slices.Contains(receiver.events, want[2]) })
		if !slices.Equal(receiver.events, want) {
			t.Errorf("the webhook got %q, want %q", receiver.events, want)
		}

		sidecar.DLQ("drain")
		dlqExpectPending(t, sidecar, 1)
		copies := harness.ReadTopic(t, cluster, deadTopic)
		harness.CheckOnce(t, copies, []string{"keyless"})
		if headers := fmt.Sprintf("%s", copies[0].Headers); !strings.Contains(headers, "{__connect.errors.topic "+topic+"} {__connect.errors.partition 0}") {
			t.Errorf("the copy's headers are %s", headers)
		}
		if shown := sidecar.Log() + harness.MustWeir(t, "policy", "explain", "--topic", topic, "--admin", sidecar.Admin).Stdout; strings.Contains(shown, "token-in-path") {
			t.Errorf("the webhook's path is shown:\n%s", shown)
		}
	})
}
