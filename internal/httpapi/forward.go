package httpapi

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"strings"
)

// Forward passes a request on to path at the sidecar, and its response back. No header crosses but the client's own and
// the content's type, which is JSON or plain text: so a sidecar cannot run a script in the origin that holds the token.
func (c *Client) Forward(w http.ResponseWriter, r *http.Request, path string) {
	proxy := httputil.ReverseProxy{
		Transport: c.http.Transport, FlushInterval: -1, ErrorLog: log.New(io.Discard, "", 0),
		Rewrite: func(p *httputil.ProxyRequest) {
			p.Out.URL, p.Out.Host, p.Out.Header = c.base.JoinPath(path), "", c.headers()
			p.Out.URL.Path = "/" + strings.TrimPrefix(p.Out.URL.Path, "/")
			p.Out.URL.RawQuery = r.URL.RawQuery
		},
		ModifyResponse: func(response *http.Response) error {
			kind := response.Header.Get("Content-Type")
			if kind != "application/json" && kind != "application/jsonl" {
				kind = "text/plain; charset=utf-8"
			}
			response.Header = http.Header{"Content-Type": {kind}}
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			Fail(w, http.StatusServiceUnavailable, fmt.Errorf("the sidecar at %s %w", c.address, explainTransport(err)))
		},
	}
	proxy.ServeHTTP(w, r)
}
