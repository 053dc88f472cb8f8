package reload

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/weirmq/weir/internal/fsutil"
	"github.com/weirmq/weir/policy"
)

const (
	lastGoodFile   = "policy.json"
	lastGoodFormat = 1
)

// lastGood is the policy that was last put in force from the files. It serves only a sidecar with the same Path and Team.
type lastGood struct {
	Format int    `json:"format"`
	Path   string `json:"path"` // absolute
	Team   string `json:"team,omitempty"`
	policy.Copy
}

// CheckFormat refuses a data folder whose copy of the policy a newer release wrote.
func CheckFormat(dataDir string) error {
	path := filepath.Join(dataDir, lastGoodFile)
	data, _ := os.ReadFile(path) // any other fault matters only if the copy is needed
	var saved struct {
		Format int `json:"format"`
	}
	if json.Unmarshal(data, &saved) == nil && saved.Format > lastGoodFormat {
		return fmt.Errorf("%s: written in a format newer than this release knows; run the newer release", path)
	}
	return nil
}

func (r *Reloader) keepsLastGood() bool { return r.opts.DataDir != "" && r.opts.Path != "" }

func (r *Reloader) lastGoodPath() string { return filepath.Join(r.opts.DataDir, lastGoodFile) }

// Keep stores the policy that New loaded. The caller first makes sure that the data folder is not a newer release's.
func (r *Reloader) Keep() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.files != nil {
		r.keep(r.files)
	}
}

// keep stores the policy that is about to be put in force. If it cannot, the one before must not be taken for the last.
func (r *Reloader) keep(files *policy.Copy) {
	if !r.keepsLastGood() {
		return
	}
	if err := r.writeLastGood(files); err != nil {
		r.opts.Logger.Warn("cannot keep a copy of the policy, so this sidecar will start only while its files load", "error", err)
		if err := os.Remove(r.lastGoodPath()); err != nil && !errors.Is(err, fs.ErrNotExist) {
			r.opts.Logger.Error("cannot remove the copy of an older policy", "error", err)
		}
	}
}

func (r *Reloader) writeLastGood(files *policy.Copy) error {
	source, err := filepath.Abs(r.opts.Path)
	if err != nil {
		return err
	}
	data, err := json.Marshal(lastGood{Format: lastGoodFormat, Path: source, Team: r.opts.Team, Copy: *files})
	if err != nil {
		return err
	}
	if old, err := os.ReadFile(r.lastGoodPath()); err == nil && bytes.Equal(old, data) {
		return nil
	}
	return fsutil.WriteFile(r.lastGoodPath(), data)
}

// last returns the latest policy that loaded, in this run or an earlier one, or nil.
func (r *Reloader) last() *policy.Copy {
	if r.files != nil || !r.keepsLastGood() {
		return r.files
	}
	saved, err := r.readLastGood()
	if err != nil {
		return nil
	}
	return &saved.Copy
}

var errNoLastGood = errors.New("no policy has been kept")

// restore returns the last good policy, and when it was first put in force.
func (r *Reloader) restore() (*policy.Set, time.Time, error) {
	info, err := os.Stat(r.lastGoodPath())
	if !r.keepsLastGood() || errors.Is(err, fs.ErrNotExist) {
		return nil, time.Time{}, errNoLastGood
	}
	if err != nil {
		return nil, time.Time{}, err
	}
	saved, err := r.readLastGood()
	if err != nil {
		return nil, time.Time{}, err
	}
	set, err := saved.Restore(r.opts.Team)
	if err == nil && r.opts.Accept != nil {
		err = r.opts.Accept(set)
	}
	return set, info.ModTime(), err
}

func (r *Reloader) readLastGood() (*lastGood, error) {
	data, err := os.ReadFile(r.lastGoodPath())
	if err != nil {
		return nil, err
	}
	saved := new(lastGood)
	if json.Unmarshal(data, saved) != nil || saved.Format != lastGoodFormat {
		return nil, errors.New("it is damaged")
	}
	source, err := filepath.Abs(r.opts.Path)
	if err != nil {
		return nil, err
	}
	if saved.Path != source || saved.Team != r.opts.Team {
		return nil, errors.New("it was made under another setting of policies or team")
	}
	return saved, nil
}
