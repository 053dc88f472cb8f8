package auth

import (
	"context"
	"log/slog"
)

// Tokens returns a source of the client's bearer tokens, for a service other than Kafka.
func (c *OAuthClient) Tokens(log *slog.Logger) (func(context.Context) (string, error), error) {
	return tokenSource(Login{OAuth: c}, log)
}
