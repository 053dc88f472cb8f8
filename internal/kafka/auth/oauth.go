package auth

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"
)

const (
	tokenTimeout     = 10 * time.Second
	tokenRetryPause  = time.Second
	maxTokenLife     = 24 * time.Hour
	defaultTokenLife = time.Minute // if the server states none
)

// OAuthClient gets tokens by OAuth 2's client credentials grant.
type OAuthClient struct {
	TokenURL         string
	ClientID         string
	ClientSecretFile string
	Scopes           []string
	Audience         string
	CAFile           string // replaces the system's roots
}

func tokenSource(login Login, log *slog.Logger) (func(context.Context) (string, error), error) {
	if (login.TokenFile == "") == (login.OAuth == nil) {
		return nil, errors.New("OAUTHBEARER takes either a token file or client credentials")
	}
	if login.OAuth != nil {
		return login.OAuth.Tokens(log)
	}
	token, err := Secret(login.TokenFile, log)
	return func(context.Context) (string, error) { return strings.TrimSpace(token()), nil }, err
}

// Tokens returns a source of the client's bearer tokens.
func (c *OAuthClient) Tokens(log *slog.Logger) (func(context.Context) (string, error), error) {
	secret, err := Secret(c.ClientSecretFile, log)
	if err != nil {
		return nil, err
	}
	roots, err := NewClientTLS(TLSFiles{CAFile: c.CAFile}, "", log)
	return (&tokenCache{client: *c, secret: secret, roots: roots}).token, err
}

// tokenCache shares one token among connections, and replaces it half way through
// its life, so that a session which begins with it has time left. Unlike oauth2's own cache,
// it goes on using a token that still holds while the endpoint is away.
type tokenCache struct {
	client OAuthClient
	secret func() string
	roots  *ClientTLS

	mu             sync.Mutex
	current        string
	renew, expires time.Time
	err            error         // of the last attempt
	fetching       chan struct{} // closed when the attempt under way ends
}

func (t *tokenCache) token(ctx context.Context) (string, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.fetching == nil && time.Now().After(t.renew) {
		t.fetching = make(chan struct{})
		go t.refresh()
	}
	if fetching := t.fetching; fetching != nil {
		// A token that still holds is better than a long wait for the next.
		var patience <-chan time.Time
		if time.Now().Before(t.expires) {
			patience = time.After(tokenRetryPause)
		}
		t.mu.Unlock()
		select {
		case <-fetching:
		case <-patience:
		case <-ctx.Done():
		}
		t.mu.Lock()
	}
	switch {
	case time.Now().Before(t.expires):
		return t.current, nil
	case t.err != nil:
		return "", fmt.Errorf("getting a token: %w", t.err)
	}
	return "", errors.New("getting a token: the token endpoint has not responded in time")
}

func (t *tokenCache) refresh() {
	start := time.Now()
	token, err := t.fetch()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.err, t.renew = err, time.Now().Add(tokenRetryPause)
	if err == nil {
		life := defaultTokenLife
		if stated := time.Until(token.Expiry); stated > 0 {
			life = min(stated, maxTokenLife)
		}
		t.current, t.renew, t.expires = token.AccessToken, start.Add(life/2), start.Add(life)
	}
	close(t.fetching)
	t.fetching = nil
}

// fetch uses the secret and the roots that the files hold now. Its errors repeat neither the URL nor the response's body.
func (t *tokenCache) fetch() (*oauth2.Token, error) {
	grant := clientcredentials.Config{
		TokenURL: t.client.TokenURL, ClientID: t.client.ClientID, ClientSecret: t.secret(), Scopes: t.client.Scopes,
		AuthStyle: oauth2.AuthStyleInHeader,
	}
	if t.client.Audience != "" {
		grant.EndpointParams = url.Values{"audience": {t.client.Audience}}
	}
	client := t.roots.httpClient()
	client.Timeout, client.Transport = tokenTimeout, jsonOnly{client.Transport}
	token, err := grant.Token(context.WithValue(context.Background(), oauth2.HTTPClient, client))
	if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		return nil, fmt.Errorf("the token endpoint responded with %d %.64q", refusal.Response.StatusCode, refusal.ErrorCode)
	}
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return nil, failure.Err
	}
	if err != nil {
		return nil, errors.New("the token endpoint's response is not JSON with an access_token and, if any, a whole number for expires_in")
	}
	return token, nil
}

// jsonOnly asks for JSON, and has the response read as such whatever its label. oauth2 would read text/plain as a form.
type jsonOnly struct{ http.RoundTripper }

func (t jsonOnly) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	req.Header.Set("Accept", "application/json")
	resp, err := t.RoundTripper.RoundTrip(req)
	if err == nil {
		resp.Header.Set("Content-Type", "application/json")
	}
	return resp, err
}
