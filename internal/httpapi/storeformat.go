package httpapi

// The routes of a store's format. Both respond with a StoreFormat.
const (
	StoreFormatPath  = "/api/v1/store/format"
	StoreUpgradePath = "/api/v1/store/upgrade"
)

// StoreFormat is the format of a sidecar's store, and the newest that the sidecar knows.
type StoreFormat struct {
	Format int `json:"format"`
	Newest int `json:"newest"`
}

// StoreKeysPath is the route that says which keys the store needs.
const StoreKeysPath = "/api/v1/store/keys"
