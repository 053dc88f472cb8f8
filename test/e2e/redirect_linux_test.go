package e2e

import (
	"crypto/tls"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/test/harness"
)

func TestRedirectRulesArePrintedWithoutPrivilege(t *testing.T) {
	t.Parallel()
	sidecar := harness.NewSidecar(t, harness.Addr("127.0.0.1:19092"), harness.SidecarOptions{Config: "broker_ports: 9100-9199"})
	install := []string{"redirect", "install", "--dry-run", "--config", sidecar.ConfigFile}
	_, port, _ := net.SplitHostPort(sidecar.Addr)
	if rules := harness.MustWeir(t, install...).Stdout; !strings.Contains(rules, "{ 19092 } redirect to :"+port) {
		t.Errorf("got the rules:\n%s", rules)
	}
	for ports, want := range map[string]string{"9150": "broker_ports", "70000": "65535", "x": "--ports"} {
		if result := harness.Weir(t, append(install, "--ports", ports)...); result.Code != 2 || !strings.Contains(result.Stderr, want) {
			t.Errorf("--ports %s: %+v", ports, result)
		}
	}
}

// The test's own namespace is the pod. The brokers are in a second one, behind a veth pair.
func TestRedirectTakesOverAClientOfTheRealBrokers(t *testing.T) {
	t.Parallel()
	if inside, _ := harness.InNetns(t); !inside {
		return
	}
	remote := harness.NewHost(t)
	harness.IP(t, fmt.Sprint("link add pod type veth peer name brokers netns ", remote.Thread),
		"address add 10.77.0.1/24 dev pod", "address add fd77::1/64 dev pod nodad", "link set pod up")
	remote.Do(func() {
		harness.IP(t, "address add 10.77.0.2/24 dev brokers", "address add fd77::2/64 dev brokers nodad", "link set brokers up")
	})
	addrs, listening := []string{"10.77.0.2:9092", "[fd77::2]:9092"}, 0
	cluster := harness.StartFake(t, kfake.NumBrokers(2), kfake.ListenFn(func(network, _ string) (l net.Listener, err error) {
		remote.Do(func() { l, err = net.Listen(network, addrs[listening]) })
		listening++
		return l, err
	}))
	var acks atomic.Int32
	cluster.Fake.ControlKey(kmsg.Produce.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		acks.Store(int32(request.(*kmsg.ProduceRequest).Acks))
		return nil, nil, false
	})
	topic := harness.CreateTopic(t, cluster, 1)
	sidecar := harness.StartSidecar(t, harness.Addr(addrs[0]), harness.SidecarOptions{Rule: "on_exhausted: spool\n" + outageRule})
	sidecar.WaitLog("the cluster is reachable")

	rules := func() string {
		return harness.MustRun(t, harness.Command{Path: "nft", Args: []string{"list", "ruleset"}}).Stdout
	}
	harness.MustWeir(t, "redirect", "install", "--config", sidecar.ConfigFile)
	once := rules()
	if harness.MustWeir(t, "redirect", "install", "--config", sidecar.ConfigFile); rules() != once {
		t.Errorf("a second install changed\n%s\ninto\n%s", once, rules())
	}

	// Each real address reaches its own broker, and no other destination is served.
	for id, addr := range addrs {
		reached := make(chan int32, 1)
		cluster.Fake.ControlKey(kmsg.ListGroups.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
			reached <- cluster.Fake.CurrentNode()
			return request.ResponseKind(), nil, true
		})
		conn := harness.Dial(t, addr)
		harness.Call[*kmsg.ListGroupsResponse](conn, &kmsg.ListGroupsRequest{})
		if node, shown := <-reached, addressesMetadata(conn, 12).Brokers[0].Host; node != int32(id) || shown != "127.0.0.1" {
			t.Errorf("%s reached broker %d, and was told of %s", addr, node, shown)
		}
	}
	harness.Dial(t, "10.77.0.3:9092").WaitClosed()
	sidecar.WaitLog("10.77.0.3:9092 is not an address of the configured cluster")
	if tls.Client(harness.Dial(t, addrs[0]), &tls.Config{ServerName: "broker"}).Handshake() == nil {
		t.Error("TLS went through")
	}
	sidecar.WaitLog("a redirected client speaks TLS itself")

	producers := []harness.Producer{
		harness.Sarama.Producer(t, harness.Addr(addrs[0]), harness.ProducerOptions{}), harness.Franz.Producer(t, harness.Addr(addrs[1]), harness.ProducerOptions{}),
	}
	want := harness.Numbered("payment", 7)
	for i, producer := range producers {
		if harness.MustSend(t, producer, topic, want[i]); acks.Load() != -1 {
			t.Errorf("the cluster got acks=%d", acks.Load())
		}
	}
	remote.Do(func() { harness.IP(t, "address del 10.77.0.2/24 dev brokers", "address del fd77::2/64 dev brokers") })
	producers[1] = harness.Franz.Producer(t, harness.Addr(addrs[1]), harness.ProducerOptions{}) // it starts in the outage
	for i, producer := range producers {
		outageCheckCustody(t, harness.MustSend(t, producer, topic, want[2+i]))
	}
	remote.Do(func() {
		harness.IP(t, "address add 10.77.0.2/24 dev brokers", "address add fd77::2/64 dev brokers nodad")
	})
	for i, producer := range producers {
		harness.MustSend(t, producer, topic, want[4+i])
	}
	harness.WaitRecords(t, cluster, topic, 6)

	for range 2 {
		if harness.MustWeir(t, "redirect", "remove", "--config", sidecar.ConfigFile); rules() != "" {
			t.Errorf("these rules are left:\n%s", rules())
		}
	}
	sidecar.Kill()
	if harness.MustSend(t, harness.Sarama.Producer(t, cluster, harness.ProducerOptions{}), topic, want[6]); acks.Load() != 1 {
		t.Errorf("a client that came after the removal sent acks=%d", acks.Load())
	}
	harness.CheckInOrder(t, harness.ReadTopic(t, cluster, topic), want)
}
