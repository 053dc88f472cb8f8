package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// FuzzProxyFile loads a whole proxy.yaml. A refusal must name the file, and what is accepted must be fit to start from.
func FuzzProxyFile(f *testing.F) {
	f.Add(minimal)
	for key, c := range keyCases {
		dot := strings.LastIndexByte(key, '.')
		f.Add(strings.Replace(sections[key[:max(dot, 0)]], "KEY", key[dot+1:]+": "+c.good, 1))
	}
	path := filepath.Join(f.TempDir(), "proxy.yaml")
	f.Fuzz(func(t *testing.T, text string) {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		c, err := Load(path)
		switch {
		case err != nil && !strings.HasPrefix(err.Error(), path):
			t.Errorf("a problem does not name the file: %v", err)
		case err != nil:
		case len(c.Upstream.Brokers) == 0 || c.Listen == "" || c.DataDir == "" || c.Store.MaxBytes <= 0:
			t.Errorf("a file was accepted that leaves out something essential: %+v", c)
		case c.CheckExposure() != nil || c.CheckAdminExposure() != nil:
			t.Errorf("a file was accepted that opens a port to anyone: %+v", c)
		}
	})
}
