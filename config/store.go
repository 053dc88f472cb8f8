package config

import (
	"time"

	y "github.com/weirmq/weir/internal/yamlfile"
)

// Store says where records in custody are kept.
type Store struct {
	Redis      *Redis // nil: the embedded store, in DataDir
	KeyFile    string // "": nothing is encrypted
	Namespace  string
	MaxBytes   int64
	Persistent bool
	// ReplayedRetention is how long replayed records are kept as history.
	ReplayedRetention time.Duration
}

func (s *Store) keys() y.Value {
	return y.Object(
		y.Key("redis", "A Redis URL, or keys with more settings. Default: the embedded store, in data_dir.", y.Optional(&s.Redis, (*Redis).keys)),
		y.Key("namespace", "Sidecars with the same namespace in one Redis may adopt each other's outboxes. Default: default.", y.Name(&s.Namespace)),
		y.Key("max_bytes", "Limit of the embedded store, or of the whole namespace. Default 10GiB.", y.Size(&s.MaxBytes, 1<<10, 1<<50)),
		y.Key("key_file", "Encrypts stored records. It has a 32-byte key in hex on each line; the first encrypts, and all decrypt.", y.Path(&s.KeyFile)),
		y.Key("persistent", "States that data_dir outlives the pod.", y.Bool(&s.Persistent)),
		y.Key("replayed_retention", "How long replayed records are kept as history. Default 24h.", y.Duration(&s.ReplayedRetention, 0, 365*24*time.Hour)),
	)
}
