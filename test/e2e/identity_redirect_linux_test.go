package e2e

import (
	"errors"
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/test/harness"
)

// The test's own namespace is the pod. The broker is in a second one, and the services know only its address.
func TestRedirectedServicesKeepTheirSASLSettings(t *testing.T) {
	t.Parallel()
	if inside, _ := harness.InNetns(t); !inside {
		return
	}
	const broker, topic = harness.Addr("10.78.0.2:9092"), "payments"
	remote := harness.NewHost(t)
	harness.IP(t, fmt.Sprint("link add pod type veth peer name brokers netns ", remote.Thread), "address add 10.78.0.1/24 dev pod", "link set pod up")
	args := []string{
		"broker", "--id", "1", "--listen", string(broker), "--data-dir", t.TempDir(), "--set", "sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256",
		"--set", "acl.enable=true", "--set", "super.users=User:ann;User:tom", "--set", "sasl.users.location=" + doorFile(t, usersOf("ann", "tom", "eve")),
	}
	remote.Do(func() {
		harness.IP(t, "link set lo up", "address add 10.78.0.2/24 dev brokers", "link set brokers up")
	})
	harness.Start(t, harness.Command{
		Name: "broker", Path: harness.Need(t, "nsenter"), Args: append([]string{"--net", "--target", fmt.Sprint(remote.Thread), harness.Binary(t)}, args...),
	})
	admin := kadm.NewClient(harness.NewClient(t, broker, loginOf("ann", "PLAIN").Options()...))
	harness.Retry(t, "the topic is made", func() error {
		_, err := admin.CreateTopic(harness.Context(t), 1, 1, nil, topic)
		return err
	})
	sidecar := harness.StartSidecar(t, broker, harness.SidecarOptions{
		Upstream: asClient, Config: "sasl: {users_file: '" + doorFile(t, usersOf("tom")) + "'}", Rule: outageRule,
	})
	harness.MustWeir(t, "redirect", "install", "--config", sidecar.ConfigFile)

	producers := []harness.Producer{
		harness.Sarama.Producer(t, broker, harness.ProducerOptions{Login: loginOf("ann", "PLAIN")}),
		harness.FranzIdempotent.Producer(t, broker, harness.ProducerOptions{Login: loginOf("tom", "SCRAM-SHA-256")}),
	}
	for _, producer := range producers {
		harness.MustSend(t, producer, topic, "healthy")
	}
	denied := harness.Franz.Producer(t, broker, harness.ProducerOptions{Login: loginOf("eve", "PLAIN")}).Send(harness.Records(topic, "denied")...)[0]
	if !errors.Is(denied.Err, kerr.TopicAuthorizationFailed) {
		t.Errorf("eve got %+v", denied)
	}
	remote.Do(func() { harness.IP(t, "address del 10.78.0.2/24 dev brokers") })
	producers[0] = harness.Franz.Producer(t, broker, harness.ProducerOptions{Login: loginOf("ann", "PLAIN")}) // it starts in the outage
	for _, producer := range producers {
		outageCheckCustody(t, harness.MustSend(t, producer, topic, "spooled"))
	}
	remote.Do(func() { harness.IP(t, "address add 10.78.0.2/24 dev brokers") })
	harness.Eventually(t, "the spools are delivered", func() bool { return sidecar.Pending() == 0 })
	ends, err := admin.ListEndOffsets(harness.Context(t), topic)
	if end, _ := ends.Lookup(topic, 0); err != nil || end.Offset != 4 {
		t.Errorf("the topic ends at %d (%v), want 4", end.Offset, err)
	}
}
