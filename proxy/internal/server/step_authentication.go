package server

import (
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/internal/kafka/auth"
	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/proxy/internal/principal"
)

// refusalPause slows the guessing of passwords.
const refusalPause = 100 * time.Millisecond

// authenticationStep ends SASL in the sidecar, and lets nothing but ApiVersions pass until the client has authenticated.
type authenticationStep struct{}

func (authenticationStep) sees(api kmsg.Key) bool { return api != kmsg.ApiVersions }

func (s authenticationStep) handle(r request) (kmsg.Response, error) {
	switch {
	case r.api() == kmsg.SASLHandshake, r.api() == kmsg.SASLAuthenticate:
		return s.sasl(r)
	case !r.conn.session.Ready():
		return nil, fault{"auth", fmt.Errorf("client %q sent %s without authenticating with SASL", r.ClientID, r.api().Name())}
	}
	return r.next()
}

// sasl serves both requests of the exchange. A user's name replaces that of a certificate.
func (authenticationStep) sasl(r request) (resp kmsg.Response, err error) {
	c := r.conn
	req, err := r.decode()
	if err != nil {
		return nil, err
	}
	switch req := req.(type) {
	case *kmsg.SASLHandshakeRequest:
		c.saslClientID = r.ClientID
		if c.session.Established() {
			c.authenticateBy = time.Now().Add(c.server.opts.Config.Limits.HandshakeTimeout)
		}
		resp, err = c.session.Handshake(req)
	case *kmsg.SASLAuthenticateRequest:
		resp, err = c.session.Authenticate(req)
	}
	if errors.Is(err, auth.ErrUnchecked) {
		resp = nil
	}
	if err != nil {
		return resp, c.refuse(fmt.Errorf("client %q: %w", r.ClientID, err))
	}
	return resp, nil
}

// rawToken serves the oldest clients, whose tokens come in frames without a header, and so are no requests.
func (c *conn) rawToken(token []byte) error {
	response, err := c.session.Step(token)
	if err != nil {
		return c.refuse(err)
	}
	return c.responses.send(append(binary.BigEndian.AppendUint32(nil, uint32(len(response))), response...))
}

func (c *conn) refuse(err error) error {
	_ = c.pause(refusalPause)
	if errors.Is(err, auth.ErrUnchecked) {
		return fault{"unchecked", err}
	}
	return fault{"auth", err}
}

// admit ends a SASL exchange. No Produce request is in flight then.
func (c *conn) admit(presented auth.Presented) (name string, lifetime time.Duration, err error) {
	start := time.Now()
	session, err := c.server.opts.Principals.Admit(upstream.WithClientID(c.server.ctx, c.saslClientID), presented, c.dismiss)
	c.authenticateBy = c.authenticateBy.Add(time.Since(start)) // the wait was not the client's doing
	if err != nil {
		return "", 0, err
	}
	c.become(session)
	return session.Name, session.Lifetime, nil
}

// admitCertificate lets in a client by its certificate alone, unless the configuration has it use SASL.
func (c *conn) admitCertificate() error {
	opts, name := &c.server.opts, c.producer.Principal
	usesSASL := opts.Config.SASL != nil || opts.SASL != nil && !opts.Principals.HasCredential(name)
	if usesSASL || name == "" && !opts.Principals.PerPrincipal() {
		return nil
	}
	session, err := opts.Principals.AdmitCertificate(name, c.dismiss)
	if err != nil {
		return fault{"auth", err}
	}
	c.session.Optional = true
	c.become(session)
	return nil
}

// become makes all that the connection does from now on a principal's.
func (c *conn) become(session *principal.Session) {
	if session.Clusters[c.side()] != c.cluster {
		c.dropLink()
	}
	c.admitted.Leave()
	c.admitted = session
	c.producer.Principal, c.producer.Owner = session.Name, session.Owner
	c.chooseClusters()
}

// dismiss ends the connection from any goroutine. The writes that it has begun still get their responses, or the client would double them.
func (c *conn) dismiss(why error) {
	c.dismissal.Store(&why)
	c.stopReading()
}
