package schema

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/weirmq/weir/internal/fsutil"
)

const fileFormat = 1

// savedSchema is the file ID.json. Each registry has a folder of its own, since an ID means nothing in another.
type savedSchema struct {
	Format int `json:"format"`
	bundle
	Subjects []string `json:"subjects"`
}

// folder holds the schemas of one registry. The empty one holds nothing.
type folder string

func folderFor(dir, url string) folder {
	if dir == "" {
		return ""
	}
	sum := sha256.Sum256([]byte(strings.TrimRight(url, "/")))
	return folder(filepath.Join(dir, hex.EncodeToString(sum[:8])))
}

func (f folder) path(id ID) string { return filepath.Join(string(f), id.String()+".json") }

// load returns nil for a file that is missing, damaged or of another format. The registry is then asked.
func (f folder) load(id ID) *savedSchema {
	if f == "" {
		return nil
	}
	var saved savedSchema
	text, err := os.ReadFile(f.path(id))
	if err != nil || json.Unmarshal(text, &saved) != nil || saved.Format != fileFormat {
		return nil
	}
	return &saved
}

func (f folder) save(id ID, saved *savedSchema) error {
	var there struct{ Format int }
	if text, err := os.ReadFile(f.path(id)); err == nil && json.Unmarshal(text, &there) == nil && there.Format > fileFormat {
		return fmt.Errorf("%s is of a newer release, and stays as it is", f.path(id))
	}
	text, err := json.Marshal(saved)
	if err == nil {
		err = os.MkdirAll(string(f), 0o700)
	}
	if err != nil {
		return err
	}
	return fsutil.WriteFile(f.path(id), text)
}
