package cli

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"time"

	"github.com/weirmq/weir/cmd/weir/internal/cli/adminflag"
	"github.com/weirmq/weir/internal/httpapi"
)

// getTimeout is for a GET that may have the sidecar read its cluster or its store.
const getTimeout = time.Minute

// getFromSidecar is for a command that makes one request.
func getFromSidecar[T any](ctx context.Context, sidecar *adminflag.Flags, path string, query url.Values, out *T) error {
	client, err := sidecar.Client()
	if err != nil {
		return err
	}
	defer client.Close()
	if err := getWithin(ctx, getTimeout, client, path, query, out); err != nil {
		return fmt.Errorf("%s: %w", sidecar.Addresses[0], err)
	}
	return nil
}

func getWithin[T any](ctx context.Context, timeout time.Duration, client *httpapi.Client, path string, query url.Values, out *T) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err := client.Get(ctx, path, query, out)
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("no response in %s", timeout)
	}
	return err
}
