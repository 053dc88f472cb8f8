package doctor

import (
	"context"

	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/proxy"
)

// storeKeys checks store.key_file against what is stored. shared is nil for the embedded store.
func (d *doctor) storeKeys(ctx context.Context, shared store.Store) {
	if err := proxy.CheckStoreKeys(ctx, d.cfg, shared); err != nil {
		d.add(Failure, "encryption", "the sidecar could not read its store", err.Error())
	} else if d.cfg.Store.KeyFile != "" {
		d.add(Fine, "encryption", "stored records are encrypted with the first key of "+d.cfg.Store.KeyFile, "")
	}
}
