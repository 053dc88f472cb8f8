package harness

import (
	"crypto/tls"
	"testing"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	franzscram "github.com/twmb/franz-go/pkg/sasl/scram"
	"github.com/xdg-go/scram"
)

// Login is how a client of either library secures its connections. The zero value is plaintext.
type Login struct {
	TLS            *tls.Config
	Mechanism      string // "PLAIN", "SCRAM-SHA-256" or "SCRAM-SHA-512"
	User, Password string
}

// Secured is an [Endpoint] to which [NewClient] logs in.
type Secured struct {
	Endpoint
	Login
}

// Options returns the login for franz-go.
func (l Login) Options() (options []kgo.Opt) {
	if l.TLS != nil {
		options = append(options, kgo.DialTLSConfig(l.TLS))
	}
	switch salted := (franzscram.Auth{User: l.User, Pass: l.Password}); l.Mechanism {
	case sarama.SASLTypePlaintext:
		options = append(options, kgo.SASL(plain.Auth{User: l.User, Pass: l.Password}.AsMechanism()))
	case sarama.SASLTypeSCRAMSHA256:
		options = append(options, kgo.SASL(salted.AsSha256Mechanism()))
	case sarama.SASLTypeSCRAMSHA512:
		options = append(options, kgo.SASL(salted.AsSha512Mechanism()))
	}
	return options
}

// Configure sets the login for Sarama.
func (l Login) Configure(config *sarama.Config) {
	config.Net.TLS.Enable, config.Net.TLS.Config = l.TLS != nil, l.TLS
	sasl := &config.Net.SASL
	sasl.Enable, sasl.Mechanism, sasl.User, sasl.Password = l.Mechanism != "", sarama.SASLMechanism(l.Mechanism), l.User, l.Password
	sasl.SCRAMClientGeneratorFunc = func() sarama.SCRAMClient {
		if l.Mechanism == sarama.SASLTypeSCRAMSHA512 {
			return &saramaScram{hash: scram.SHA512}
		}
		return &saramaScram{hash: scram.SHA256}
	}
}

type saramaScram struct {
	*scram.ClientConversation
	hash scram.HashGeneratorFcn
}

func (s *saramaScram) Begin(user, password, actAs string) error {
	client, err := s.hash.NewClient(user, password, actAs)
	if err == nil {
		s.ClientConversation = client.NewConversation()
	}
	return err
}

// Authenticate runs SASL on a bare connection. A refusal is a *kerr.Error, and any other error a closed connection.
func (c *Conn) Authenticate(mechanism, message string) error {
	if _, err := c.Try(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: mechanism}); err != nil {
		return err
	}
	resp, err := c.Try(&kmsg.SASLAuthenticateRequest{Version: 2, SASLAuthBytes: []byte(message)})
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(resp.(*kmsg.SASLAuthenticateResponse).ErrorCode)
}

// DialAs is Dial for a user who must get in with PLAIN.
func DialAs(t testing.TB, addr, user, password string) *Conn {
	t.Helper()
	conn := Dial(t, addr)
	must(t, conn.Authenticate("PLAIN", "\x00"+user+"\x00"+password))
	return conn
}
