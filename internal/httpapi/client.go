package httpapi

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"syscall"
	"time"
)

// ClientOptions say how a Client presents itself.
type ClientOptions struct {
	Token string
	User  string // for the audit log
	// ReadOnly asks for no more than a reader's rights, whatever the token allows.
	ReadOnly bool
	// TLS, if set, makes an address without a scheme mean https. It is called for each connection, with the name to verify.
	TLS func(host string) *tls.Config
}

// FixedTLS turns a configuration, which may be nil, into ClientOptions.TLS. Its ServerName wins.
func FixedTLS(config *tls.Config) func(host string) *tls.Config {
	if config == nil {
		return nil
	}
	return func(host string) *tls.Config {
		own := config.Clone()
		own.ServerName = cmp.Or(own.ServerName, host)
		return own
	}
}

// Client calls one sidecar's admin API. Its errors do not name the sidecar.
type Client struct {
	address string
	base    url.URL
	options ClientOptions
	http    *http.Client
}

// NewClient takes host:port, or an http or https URL.
func NewClient(address string, options ClientOptions) (*Client, error) {
	return newClient(address, "", options)
}

// newClient verifies serverName, or else the address's host.
func newClient(address, serverName string, options ClientOptions) (*Client, error) {
	given := address
	if !strings.Contains(address, "://") && options.TLS != nil {
		address = "https://" + address
	} else if !strings.Contains(address, "://") {
		address = "http://" + address
	}
	base, err := url.Parse(address)
	if err != nil || base.Host == "" || base.User != nil || base.Scheme != "http" && base.Scheme != "https" {
		return nil, errors.New("an admin address is host:port, or an http or https URL without a password")
	}
	transport := &http.Transport{
		DialContext:         (&net.Dialer{Timeout: 5 * time.Second}).DialContext,
		TLSHandshakeTimeout: 10 * time.Second,
		MaxIdleConnsPerHost: 4,
		IdleConnTimeout:     30 * time.Second, // before the server would close it
	}
	if options.TLS != nil {
		transport.DialTLSContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
			dialer := tls.Dialer{NetDialer: &net.Dialer{Timeout: 10 * time.Second}, Config: options.TLS(cmp.Or(serverName, base.Hostname()))}
			return dialer.DialContext(ctx, network, addr)
		}
	}
	noRedirect := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &Client{address: given, base: *base, options: options, http: &http.Client{Transport: transport, CheckRedirect: noRedirect}}, nil
}

// Address is as the operator gave it, or as DNS did.
func (c *Client) Address() string { return c.address }

// As returns a client for another caller, which shares the connections.
func (c *Client) As(token, user string, readOnly bool) *Client {
	other := *c
	other.options.Token, other.options.User, other.options.ReadOnly = token, user, readOnly
	return &other
}

func (c *Client) headers() http.Header {
	headers := http.Header{}
	if c.options.Token != "" {
		headers.Set("Authorization", "Bearer "+c.options.Token)
	}
	if c.options.User != "" {
		headers.Set(UserHeader, c.options.User)
	}
	if c.options.ReadOnly {
		headers.Set(RoleHeader, "reader")
	}
	return headers
}

// Close closes the connections that are not in use.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// Error is the API's refusal of a request.
type Error struct {
	Status  int
	Message string
}

func (e *Error) Error() string { return e.Message }

// Get decodes the JSON at path into out.
func (c *Client) Get(ctx context.Context, path string, query url.Values, out any) error {
	return c.call(ctx, http.MethodGet, path, query, nil, out)
}

// Post sends body, which may be nil, and decodes the response into out.
func (c *Client) Post(ctx context.Context, path string, query url.Values, body io.Reader, out any) error {
	return c.call(ctx, http.MethodPost, path, query, body, out)
}

func (c *Client) call(ctx context.Context, method, path string, query url.Values, body io.Reader, out any) error {
	response, err := c.Open(ctx, method, path, query, body)
	if err != nil {
		return err
	}
	defer response.Close()
	if err := json.NewDecoder(response).Decode(out); err != nil {
		return fmt.Errorf("the response is not that of Weir's admin API: %w", err)
	}
	return nil
}

// Open returns the body of a successful response.
func (c *Client) Open(ctx context.Context, method, path string, query url.Values, body io.Reader) (io.ReadCloser, error) {
	target := c.base.JoinPath(path)
	target.RawQuery = query.Encode()
	request, err := http.NewRequestWithContext(ctx, method, target.String(), body)
	if err != nil {
		return nil, err
	}
	request.Header = c.headers()
	response, err := c.http.Do(request)
	if err != nil {
		return nil, explainTransport(err)
	}
	if response.StatusCode/100 == 2 {
		return response.Body, nil
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(io.LimitReader(response.Body, 64<<10))
	var refusal failure
	_ = json.Unmarshal(text, &refusal) // a proxy or another server responds in its own way
	message := cmp.Or(refusal.Error, fmt.Sprintf("%s: %.200s", response.Status, strings.TrimSpace(string(text))))
	if response.StatusCode == http.StatusUnauthorized {
		message = "the admin API needs a valid token; give it with --token-file or in WEIR_ADMIN_TOKEN"
	}
	if response.StatusCode == http.StatusBadRequest && strings.HasPrefix(string(text), notHTTPS) {
		message = "it serves HTTPS; write https:// before the address, or give --admin-ca-file"
	}
	return nil, &Error{Status: response.StatusCode, Message: message}
}

// notHTTPS begins what net/http responds to a plain request at a TLS port.
const notHTTPS = "Client sent an HTTP request to an HTTPS server"

// explainTransport leaves out the URL, which may hold thousands of IDs.
func explainTransport(err error) error {
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		err = wrapped.Err
	}
	if errors.Is(err, syscall.ECONNREFUSED) {
		return fmt.Errorf("cannot be reached: %w; is the sidecar running, and is this its admin address?", syscall.ECONNREFUSED)
	}
	if errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) {
		return fmt.Errorf("cannot be reached: it closed the connection (%w); is this the admin address, and not the one for Kafka clients?", err)
	}
	if errors.As(err, new(x509.UnknownAuthorityError)) {
		return fmt.Errorf("cannot be reached: %w; name that authority's certificate with --admin-ca-file", err)
	}
	return fmt.Errorf("cannot be reached: %w", err)
}
