package e2e

import (
	"crypto/tls"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/internal/kafka/auth/authtest"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/test/harness"
)

const (
	mockRegion       = "eu-west-1"
	connectionString = "Endpoint=sb://127.0.0.1/;SharedAccessKeyName=send;SharedAccessKey=a2V5="
)

// managedMock stands for the managed clusters: TLS in front of a broker with ACLs and sessions of a second. It checks
// AWS_MSK_IAM and Confluent's OAUTHBEARER itself, and turns them into PLAIN. The broker checks the other mechanisms.
type managedMock struct {
	harness.Addr
	ca *authtest.CA

	mu       sync.Mutex
	accepted map[string]bool // access keys and tokens
}

func startManagedMock(t *testing.T) *managedMock {
	m := &managedMock{Addr: harness.Addr(harness.FreeAddr(t)), ca: authtest.NewCA(t), accepted: map[string]bool{}}
	broker := harness.FreeAddr(t)
	users := harness.WriteFile(t, filepath.Join(t.TempDir(), "users"), "admin:pw\nshop:pw\nlimited:pw\n$ConnectionString:"+connectionString)
	harness.StartWeir(t, "broker", "--id", "1", "--listen", broker, "--advertise", string(m.Addr), "--data-dir", "data",
		"--set", "sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256", "--set", "sasl.users.location="+users,
		"--set", "connections.max.reauth.ms=1000", "--set", "acl.enable=true", "--set", "super.users=User:admin")
	harness.WaitListening(t, broker)
	listener, err := tls.Listen("tcp", string(m.Addr), &tls.Config{Certificates: []tls.Certificate{m.ca.Issue("mock").Certificate}})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go m.serve(client, broker)
		}
	}()
	return m
}

// admin runs a weir command as the broker's super user.
func (m *managedMock) admin(t *testing.T, line string) harness.Result {
	t.Helper()
	return harness.MustRun(t, harness.Command{Path: harness.Binary(t), Env: []string{"WEIR_PASSWORD=pw"},
		Args: append(strings.Fields(line), "--bootstrap", string(m.Addr), "--ca-file", m.ca.File, "--user", "admin")})
}

// acceptedWith counts the different access keys or tokens with this prefix that have authenticated.
func (m *managedMock) acceptedWith(prefix string) (n int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for credential := range m.accepted {
		if strings.HasPrefix(credential, prefix) {
			n++
		}
	}
	return n
}

// verify returns the broker's user for a mechanism's first message.
func (m *managedMock) verify(mechanism string, message []byte) (user string, err error) {
	var credential string
	if mechanism == "AWS_MSK_IAM" {
		credential, err = authtest.VerifyMSK(message, "127.0.0.1", mockRegion)
	} else {
		token, extensions, _ := strings.Cut(strings.TrimPrefix(string(message), "n,,\x01auth=Bearer "), "\x01")
		credential = token
		if extensions != "identityPoolId=pool-1\x01logicalCluster=lkc-1\x01\x01" {
			err = errors.New("the extensions logicalCluster and identityPoolId are missing")
		}
	}
	if err != nil {
		return "", err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.accepted[credential] = true
	if strings.HasSuffix(credential, "limited") {
		return "limited", nil
	}
	return "shop", nil
}

// serve takes one request at a time, as a broker does.
func (m *managedMock) serve(client net.Conn, brokerAddr string) {
	defer client.Close()
	broker, err := net.Dial("tcp", brokerAddr)
	if err != nil {
		return
	}
	defer broker.Close()
	var translated string // the mechanism
	for {
		frame, err := wire.ReadFrame(client, 1<<20)
		if err != nil {
			return
		}
		header, body, err := wire.ParseRequestHeader(frame.B)
		if err != nil {
			return
		}
		request, err := wire.DecodeRequest(header, body)
		if err != nil {
			return
		}
		switch request := request.(type) {
		case *kmsg.SASLHandshakeRequest:
			if request.Mechanism == "AWS_MSK_IAM" || request.Mechanism == "OAUTHBEARER" {
				translated, request.Mechanism = request.Mechanism, "PLAIN"
			}
		case *kmsg.SASLAuthenticateRequest:
			if translated == "" {
				break
			}
			user, err := m.verify(translated, request.SASLAuthBytes)
			if err != nil {
				refusal := &kmsg.SASLAuthenticateResponse{Version: header.Version, ErrorCode: kerr.SaslAuthenticationFailed.Code, ErrorMessage: new(err.Error())}
				_, _ = client.Write(wire.AppendResponse(nil, header.CorrelationID, refusal))
				return
			}
			request.SASLAuthBytes = []byte("\x00" + user + "\x00pw")
		case *kmsg.MetadataRequest:
			request.IncludeTopicAuthorizedOperations = false // no vendor promises to tell them
		}
		if _, err := broker.Write(wire.AppendRequest(nil, header.CorrelationID, header.ClientID, request)); err != nil {
			return
		}
		if passResponse(client, broker, header, translated) != nil {
			return
		}
	}
}

func passResponse(client io.Writer, broker io.Reader, header wire.RequestHeader, mechanism string) error {
	frame, err := wire.ReadFrame(broker, 64<<20)
	if err != nil {
		return err
	}
	out := append(binary.BigEndian.AppendUint32(nil, uint32(len(frame.B))), frame.B...)
	if header.Key == kmsg.SASLAuthenticate.Int16() && mechanism == "AWS_MSK_IAM" {
		response := &kmsg.SASLAuthenticateResponse{Version: header.Version}
		_, body, err := wire.ParseResponseHeader(frame.B, header.Key, header.Version)
		if err = errors.Join(err, response.ReadFrom(body)); err != nil {
			return err
		}
		response.SASLAuthBytes = []byte(`{"version": "2020_10_22", "request-id": "1"}`)
		out = wire.AppendResponse(nil, header.CorrelationID, response)
	}
	_, err = client.Write(out)
	return err
}
