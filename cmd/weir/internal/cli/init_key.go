package cli

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/weirmq/weir/internal/store/encrypted"
)

const starterKeyFile = "store.key"

// writeStoreKey gives a new set-up its key, unless the folder has one, and keeps that out of git.
func writeStoreKey(dir string) error {
	if err := ignoreInGit(dir, "/"+starterKeyFile); err != nil {
		return err
	}
	_, err := encrypted.CreateKeyFile(filepath.Join(dir, starterKeyFile))
	return err
}

// ignoreInGit adds a pattern to the folder's .gitignore.
func ignoreInGit(dir, pattern string) error {
	path := filepath.Join(dir, ".gitignore")
	text, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if slices.Contains(strings.Fields(string(text)), pattern) {
		return nil
	}
	if len(text) > 0 && text[len(text)-1] != '\n' {
		text = append(text, '\n')
	}
	return os.WriteFile(path, append(text, pattern+"\n"...), 0o644)
}
