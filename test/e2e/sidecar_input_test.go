package e2e

import (
	"encoding/binary"
	"net"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/test/harness"
)

func sidecarFrame(body string) string {
	return string(binary.BigEndian.AppendUint32(nil, uint32(len(body)))) + body
}

func TestSidecarClosesOnGarbageAndHarmsNobody(t *testing.T) {
	t.Parallel()
	harness.EachUpstream(t, func(t *testing.T, cluster *harness.Cluster) {
		topic := harness.CreateTopic(t, cluster, 1)
		sidecar := harness.StartSidecar(t, cluster, harness.SidecarOptions{})
		bystander := harness.Dial(t, sidecar.Addr)
		const rest = "\x00\x00\x00\x01\x00\x01c" // a correlation ID and a client ID
		cases := [][2]string{
			{"GET / HTTP/1.1\r\n\r\n", "past the limit"},
			{"\x06\x40\x00\x01", "104857601"},
			{"\xff\xff\xff\xfe", "announces -2"},
			{"\x16\x03\x01\x02\x00", "speaks TLS"},
			{sidecarFrame(""), "malformed header"},
			{sidecarFrame("\x7f\x00\x00\x00" + rest), "API 32512"},
			{sidecarFrame("\x00\x03\x00\x63" + rest + "\x00"), "version 99"},
			{sidecarFrame("\x00\x03\x00\x01" + rest + "\x7f\xff\xff\xff"), "malformed Metadata"},
			{sidecarFrame("\x00\x00\x00\x03" + rest + "\xff"), "malformed Produce"},
			{sidecarFrame("\x00\x01\x00\x04" + rest + "\xff"), "malformed Fetch"},
		}
		for i, c := range cases {
			conn := harness.Dial(t, sidecar.Addr)
			if _, err := conn.Write([]byte(c[0])); err != nil {
				t.Fatal(err)
			}
			conn.WaitClosed()
			sidecar.WaitLog("closing a connection", c[1])
			if got := bystander.Produce(topic, 0, harness.PlainBatch("fine")); got.ErrorCode != 0 || got.BaseOffset != int64(i) {
				t.Fatalf("after %q another connection got %+v", c[0], got)
			}
		}

		corrupt := harness.PlainBatch("damaged on its way")
		corrupt[len(corrupt)-3] ^= 1
		if got := bystander.Produce(topic, 0, corrupt); got.ErrorCode != kerr.CorruptMessage.Code {
			t.Errorf("a bad CRC got %+v", got)
		}
		sidecar.WaitLog(topic, "CRC")
		if n, pending := len(harness.ReadTopic(t, cluster, topic)), sidecar.Pending(); n != len(cases) || pending != 0 {
			t.Errorf("the topic has %d records and the store %d", n, pending)
		}
	})
}

func TestSidecarAllocatesNoAnnouncedLength(t *testing.T) {
	t.Parallel()
	cluster := harness.StartFake(t)
	topic := harness.CreateTopic(t, cluster, 1)
	sidecar := harness.StartSidecar(t, cluster, harness.SidecarOptions{})
	const liars, sent = 20, 5000
	for range liars {
		if _, err := harness.Dial(t, sidecar.Addr).Write([]byte("\x06\x40\x00\x00" + strings.Repeat("x", sent))); err != nil { // exactly 100 MiB
			t.Fatal(err)
		}
	}
	harness.Eventually(t, "their bytes are read", func() bool { return sidecar.Metrics().Sum("weir_client_buffered_bytes") == liars*sent })
	if got := harness.Dial(t, sidecar.Addr).Produce(topic, 0, harness.PlainBatch(strings.Repeat("x", 900<<10))); got.ErrorCode != 0 {
		t.Errorf("a large batch beside them got %+v", got)
	}
	if allocated := sidecar.Metrics().Sum("go_memstats_alloc_bytes_total"); allocated == 0 || allocated > 64<<20 {
		t.Errorf("the sidecar has allocated %.0f bytes in all", allocated)
	}
}

// sidecarRefuses demands one line on standard error, with every one of parts in it.
func sidecarRefuses(t *testing.T, sidecar *harness.Sidecar, status int, parts ...string) {
	t.Helper()
	result := harness.Run(t, sidecar.Command)
	for _, part := range parts {
		if result.Code != status || strings.Count(result.Stderr, "\n") != 1 || !strings.Contains(result.Stderr, part) {
			t.Fatalf("want status %d and one line with %q; got status %d and:\n%s", status, part, result.Code, result.Stderr)
		}
	}
}

func TestSidecarRefusesToStartInOneClearLine(t *testing.T) {
	t.Parallel()
	cluster := harness.StartFake(t)
	running := harness.StartSidecar(t, cluster, harness.SidecarOptions{})
	_, port, _ := net.SplitHostPort(harness.FreeAddr(t))
	for _, c := range []struct {
		config, upstream string
		status           int
		parts            []string
	}{
		{"shutdown_graze: 1s", "", 2, []string{"proxy.yaml:", `did you mean "shutdown_grace"`}},
		{"listen: " + running.Addr, "", 1, []string{running.Addr, "in use", "change listen"}},
		{"admin: " + running.Admin, "", 1, []string{running.Admin, "in use", "change admin"}},
		{"data_dir: " + running.DataDir, "", 1, []string{running.DataDir, "in use", "choose another folder"}},
		{"listen: 0.0.0.0:" + port, "", 2, []string{"allow_unauthenticated"}},
		{"tls: {cert_file: missing.pem, key_file: missing.pem}", "", 2, []string{"tls", "missing.pem"}},
		{"", "sasl: {mechanism: PLAIN, password: s3cret}", 2, []string{"upstream.sasl", "username"}},
	} {
		sidecarRefuses(t, harness.NewSidecar(t, cluster, harness.SidecarOptions{Config: c.config, Upstream: c.upstream}), c.status, c.parts...)
	}
}

func TestSidecarNoticesThatItIsItsOwnUpstream(t *testing.T) {
	t.Parallel()
	addr := harness.FreeAddr(t)
	harness.StartSidecar(t, harness.Addr(addr), harness.SidecarOptions{Config: "listen: " + addr}).WaitLog("leads back to this sidecar")
}

func TestSidecarBoundsItsConnections(t *testing.T) {
	t.Parallel()
	cluster := harness.StartFake(t)
	sidecar := harness.StartSidecar(t, cluster, harness.SidecarOptions{Config: "limits: {connections: 2}"})
	silent, first := harness.Dial(t, sidecar.Addr), harness.Dial(t, sidecar.Addr)
	harness.Call[*kmsg.ApiVersionsResponse](first, &kmsg.ApiVersionsRequest{})
	second := harness.Dial(t, sidecar.Addr)
	harness.Call[*kmsg.ApiVersionsResponse](second, &kmsg.ApiVersionsRequest{})
	silent.WaitClosed() // it made room
	harness.Dial(t, sidecar.Addr).WaitClosed()
	sidecar.WaitLog("limits.connections")

	impatient := harness.StartSidecar(t, cluster, harness.SidecarOptions{Config: "limits: {idle_timeout: 1s}"})
	idle := harness.Dial(t, impatient.Addr)
	_, _ = idle.Try(&kmsg.ApiVersionsRequest{}) // on a slow machine it has been idle for too long already
	idle.WaitClosed()
}
