package auth

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"
)

const (
	tokenTimeout     = 10 * time.Second
	tokenRetryPause  = time.Second
	maxTokenAnswer   = 1 << 20
	defaultTokenLife = time.Minute // if the server states none
)

// OAuthClient gets tokens by OAuth 2's client credentials grant.
type OAuthClient struct {
	TokenURL         string
	ClientID         string
	ClientSecretFile string
	Scopes           []string
	CAFile           string // replaces the system's roots
}

func tokenSource(login Login, log *slog.Logger) (func(context.Context) (string, error), error) {
	if (login.TokenFile == "") == (login.OAuth == nil) {
		return nil, errors.New("OAUTHBEARER takes either a token file or client credentials")
	}
	if login.TokenFile != "" {
		token, err := Secret(login.TokenFile, log)
		return func(context.Context) (string, error) { return strings.TrimSpace(token()), nil }, err
	}
	secret, err := Secret(login.OAuth.ClientSecretFile, log)
	if err != nil {
		return nil, err
	}
	roots, err := NewClientTLS(TLSFiles{CAFile: login.OAuth.CAFile}, "", log)
	return (&tokenCache{client: *login.OAuth, secret: secret, roots: roots}).token, err
}

// tokenCache shares one token among connections, and replaces it half way through
// its life, so that a session which begins with it has time left.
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
	return "", errors.New("getting a token: the token endpoint has not answered in time")
}

func (t *tokenCache) refresh() {
	start := time.Now()
	token, life, err := t.fetch()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.err, t.renew = err, time.Now().Add(tokenRetryPause)
	if err == nil {
		t.current, t.renew, t.expires = token, start.Add(life/2), start.Add(life)
	}
	close(t.fetching)
	t.fetching = nil
}

func (t *tokenCache) fetch() (token string, life time.Duration, err error) {
	form := url.Values{"grant_type": {"client_credentials"}}
	if len(t.client.Scopes) > 0 {
		form.Set("scope", strings.Join(t.client.Scopes, " "))
	}
	req, err := http.NewRequest(http.MethodPost, t.client.TokenURL, strings.NewReader(form.Encode()))
	if err != nil {
		return "", 0, errors.New("the token URL is not valid")
	}
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	req.Header.Set("Accept", "application/json")
	req.SetBasicAuth(url.QueryEscape(t.client.ClientID), url.QueryEscape(t.secret()))
	client := http.Client{
		Timeout:       tokenTimeout,
		Transport:     &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: t.roots.Config(""), DisableKeepAlives: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	resp, err := client.Do(req)
	if err != nil {
		return "", 0, errors.Unwrap(err) // without the URL
	}
	defer resp.Body.Close()
	var answer struct {
		AccessToken string      `json:"access_token"`
		ExpiresIn   json.Number `json:"expires_in"`
		Error       string      `json:"error"`
	}
	err = json.NewDecoder(io.LimitReader(resp.Body, maxTokenAnswer)).Decode(&answer)
	if resp.StatusCode != http.StatusOK {
		return "", 0, fmt.Errorf("the token endpoint answered %d %.64q", resp.StatusCode, answer.Error)
	}
	if err != nil || answer.AccessToken == "" {
		return "", 0, errors.New("the token endpoint's answer has no access_token")
	}
	life = defaultTokenLife
	if seconds, err := answer.ExpiresIn.Float64(); err == nil && seconds > 0 {
		life = time.Duration(min(seconds, 24*time.Hour.Seconds()) * float64(time.Second))
	}
	return answer.AccessToken, life, nil
}
