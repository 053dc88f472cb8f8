package server

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/sock"
)

const (
	realHost = "real.broker.test"
	realPort = 0x5a5b
)

var testRewriter = rewriter{
	host:    "sidecar",
	port:    func(broker int32) int32 { return 9100 + broker },
	brokers: func() []upstream.Broker { return []upstream.Broker{{ID: 1, Host: realHost, Port: 9092}} },
}

var (
	addressField = regexp.MustCompile(`Host|Port$|Address`)
	// These hold the addresses of clients and applications, which are not the sidecar's to change.
	notOfBrokers = regexp.MustCompile(`\.ClientHost$|ACL\.Host$|^Endpoint\.|UserEndpoint\.`)
)

// plant gives every list one element, and every field that may hold a broker's address the real one.
func plant(v reflect.Value) {
	switch v.Kind() {
	case reflect.Pointer:
		if v.IsNil() {
			v.Set(reflect.New(v.Type().Elem()))
		}
		plant(v.Elem())
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		plant(v.Index(0))
	case reflect.Struct:
		for field, value := range v.Fields() {
			switch {
			case !field.IsExported() || notOfBrokers.MatchString(v.Type().Name()+"."+field.Name):
			case !addressField.MatchString(field.Name):
				plant(value)
			case value.CanInt():
				value.SetInt(realPort)
			case value.CanUint():
				value.SetUint(realPort)
			default:
				value.SetString(realHost) // a kind of field that is new here panics, and so gets looked at
			}
		}
	}
}

func leaks(frame []byte) bool {
	return bytes.Contains(frame, []byte(realHost)) || bytes.Contains(frame, []byte{realPort >> 8, realPort & 0xff})
}

func TestNoAdvertisedResponseKeepsARealAddress(t *testing.T) {
	var cluster kmsg.ApiVersionsResponse
	for key := range int16(200) {
		cluster.ApiKeys = append(cluster.ApiKeys, kmsg.ApiVersionsResponseApiKey{ApiKey: key, MaxVersion: 99})
	}
	withAddresses := map[string]bool{}
	for _, api := range intersect(&cluster).ApiKeys {
		key := kmsg.Key(api.ApiKey)
		for version := api.MinVersion; version <= api.MaxVersion; version++ {
			resp := key.Response()
			plant(reflect.ValueOf(resp))
			resp.SetVersion(version)
			frame := wire.AppendResponse(nil, 1, resp)
			if !leaks(frame) {
				continue
			}
			withAddresses[key.Name()] = true
			switch {
			case key == kmsg.Fetch && version >= firstFetchWithEndpoints:
				if passed, found, err := walk(frame, version, 64); err != nil || !found || leaks(passed) {
					t.Errorf("Fetch v%d streams an address: %v", version, err)
				}
			case key == kmsg.ShareFetch: // TestAStreamedShareFetchChangesOnlyItsAddresses has its stream
			case key == kmsg.Produce: // the sidecar makes this response itself, and names no broker in it
				continue
			case !rewritten[key]:
				t.Errorf("%s v%d has an address, and is relayed unread", key.Name(), version)
			}
			if testRewriter.rewrite(resp); leaks(resp.AppendTo(nil)) {
				t.Errorf("%s v%d keeps an address", key.Name(), version)
			}
		}
	}
	if len(withAddresses) < 8 {
		t.Errorf("addresses were found only in %v", withAddresses)
	}
}

func TestAddressesInSettingsAreRewritten(t *testing.T) {
	for _, c := range [][3]string{
		{"advertised.listeners", "PLAINTEXT://real.broker.test:9092,SSL://[2001:db8::1]:9093", "PLAINTEXT://sidecar:9101,SSL://sidecar:9101"},
		{"listeners", "PLAINTEXT://:9092", "PLAINTEXT://sidecar:9101"},
		{"controller.quorum.voters", "7@ctl-1:9093,8@10.0.0.8:9093", "7@sidecar:9099,8@sidecar:9099"},
		{"advertised.host.name", realHost, "sidecar"},
		{"some.reporter.bootstrap.servers", "real.broker.test:9092,other:1", "sidecar:9101,other:1"},
		{"leader.replication.throttled.replicas", "0:1,1:2", "0:1,1:2"},
		{"listener.security.protocol.map", "A:SSL", "A:SSL"},
	} {
		value, synonym := c[1], c[1]
		testRewriter.rewrite(&kmsg.DescribeConfigsResponse{Resources: []kmsg.DescribeConfigsResponseResource{{
			ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: "1",
			Configs: []kmsg.DescribeConfigsResponseResourceConfig{{
				Name: c[0], Value: &value, ConfigSynonyms: []kmsg.DescribeConfigsResponseResourceConfigConfigSynonym{{Name: c[0], Value: &synonym}},
			}},
		}}})
		if value != c[2] || synonym != c[2] {
			t.Errorf("%s: got %q and %q, want %q", c[0], value, synonym, c[2])
		}
	}
}

func walk(frame []byte, version int16, buffer int) (passed []byte, found bool, err error) {
	var out bytes.Buffer
	s := stream{src: iotest.HalfReader(bytes.NewReader(frame)), dst: &out, buf: make([]byte, buffer), unread: len(frame)}
	found = s.walkFetch(version, true)
	s.flush()
	return out.Bytes(), found, s.err
}

func randomFetch(r *rand.Rand) *kmsg.FetchResponse {
	resp := &kmsg.FetchResponse{Version: firstFetchWithEndpoints + int16(r.IntN(7))}
	for range r.IntN(3) {
		topic := kmsg.FetchResponseTopic{Topic: "topic"}
		for i := range int32(r.IntN(4)) {
			p := kmsg.NewFetchResponseTopicPartition()
			p.Partition, p.CurrentLeader.LeaderID = i, int32(r.IntN(2)-1)
			p.AbortedTransactions = make([]kmsg.FetchResponseTopicPartitionAbortedTransaction, r.IntN(3))
			if r.IntN(4) > 0 {
				p.RecordBatches = []byte(strings.Repeat("0123456", r.IntN(1<<r.IntN(16))))
			}
			topic.Partitions = append(topic.Partitions, p)
		}
		resp.Topics = append(resp.Topics, topic)
	}
	for range r.IntN(3) {
		resp.Brokers = append(resp.Brokers, kmsg.FetchResponseBroker{Host: realHost, Port: 1})
	}
	return resp
}

func socketPair(t *testing.T) (a, b net.Conn) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	a, errDial := net.Dial("tcp", l.Addr().String())
	b, errAccept := l.Accept()
	if err := errors.Join(errDial, errAccept); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { a.Close(); b.Close() })
	return sock.NewConn(a.(*net.TCPConn)), sock.NewConn(b.(*net.TCPConn))
}

func TestAStreamedFetchChangesOnlyItsAddresses(t *testing.T) {
	broker, src := socketPair(t)
	dst, client := socketPair(t)
	r := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		want := randomFetch(r)
		frame := wire.AppendResponse(nil, 1, want)
		go func() { _, _ = broker.Write(frame) }()
		s := stream{src: src, dst: dst, buf: make([]byte, 16<<r.IntN(12)), unread: len(frame)}
		found := make(chan bool)
		go func() {
			endpoints := s.walkFetch(want.Version, true)
			s.flush()
			found <- endpoints
		}()
		passed := make([]byte, len(frame))
		if _, err := io.ReadFull(client, passed); err != nil || <-found != (want.Brokers != nil) || s.err != nil {
			t.Fatal(err, s.err)
		}
		resp, err := decodeResponse(wire.RequestHeader{Key: want.Key(), Version: want.Version, CorrelationID: 1}, passed[4:])
		if err != nil || bytes.Contains(passed, []byte(realHost)) {
			t.Fatal("an address is left, or:", err)
		}
		got := resp.(*kmsg.FetchResponse)
		if got.UnknownTags, want.Brokers = (kmsg.Tags{}), nil; !bytes.Equal(got.AppendTo(nil), want.AppendTo(nil)) {
			t.Fatal("the response changed on its way")
		}
	}
}

func FuzzWalkFetch(f *testing.F) {
	r := rand.New(rand.NewPCG(3, 4))
	for range 8 {
		if frame := wire.AppendResponse(nil, 1, randomFetch(r)); len(frame) < 2000 {
			f.Add(frame)
		}
	}
	f.Fuzz(func(t *testing.T, frame []byte) {
		if passed, found, err := walk(frame, firstFetchByID, 16); err == nil && (len(passed) != len(frame) || (!found && !bytes.Equal(passed, frame))) {
			t.Fatalf("%x became %x", frame, passed)
		}
	})
}
