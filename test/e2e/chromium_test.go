package e2e

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/weirmq/weir/internal/kafka/auth/authtest"
	"github.com/weirmq/weir/test/harness"
)

// browserZone is far from UTC, and has no summer time.
const browserZone = "Asia/Kolkata"

// chromium is the one process that all tests share. Each has a window of its own there, with its own storage.
var chromium struct {
	once sync.Once
	ctx  context.Context
	// server is a certificate that it trusts. To a server that asks, it presents one for "oncall" that caFile has signed.
	server authtest.Leaf
	caFile string
}

func sharedChromium(t *testing.T) context.Context {
	path := harness.Need(t, "chromium")
	chromium.once.Do(func() { startChromium(harness.Lasting(t), path) })
	if chromium.ctx == nil {
		t.Fatal("Chromium did not start")
	}
	return chromium.ctx
}

func startChromium(t testing.TB, path string) {
	home := t.TempDir()
	if _, err := exec.LookPath("pk12util"); err == nil { // the test that needs the certificates asks for this too
		installCertificates(t, home)
	}
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(path), chromedp.DisableGPU,
		chromedp.Env("HOME="+home, "TZ="+browserZone), chromedp.UserDataDir(filepath.Join(home, "profile")),
		chromedp.Flag("disable-component-update", true), chromedp.Flag("disable-quic", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"), chromedp.WSURLReadTimeout(2*time.Minute))
	if os.Geteuid() == 0 {
		options = append(options, chromedp.NoSandbox)
	}
	ctx, cancel := chromedp.NewExecAllocator(context.Background(), options...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)
	if err := chromedp.Do(ctx); err != nil {
		t.Fatal(err)
	}
	chromium.ctx = ctx
}

// installCertificates does what a user does once: it trusts an authority, imports a certificate, and has that chosen unasked.
func installCertificates(t testing.TB, home string) {
	ca := authtest.NewCA(t)
	chromium.server, chromium.caFile = ca.Issue("sidecar"), ca.File
	client, bundle, database := ca.Issue("oncall"), filepath.Join(home, "oncall.p12"), filepath.Join(home, ".pki", "nssdb")
	if err := os.MkdirAll(database, 0o700); err != nil {
		t.Fatal(err)
	}
	for _, line := range [][]string{
		{"openssl", "pkcs12", "-export", "-in", client.CertFile, "-inkey", client.KeyFile, "-out", bundle, "-passout", "pass:"},
		{"certutil", "-d", "sql:" + database, "-N", "--empty-password"},
		{"certutil", "-d", "sql:" + database, "-A", "-n", "test CA", "-t", "C,,", "-i", ca.File},
		{"pk12util", "-d", "sql:" + database, "-i", bundle, "-W", ""},
	} {
		harness.MustRun(t, harness.Command{Path: line[0], Args: line[1:]})
	}
	harness.WriteFile(t, filepath.Join(home, "profile", "Default", "Preferences"),
		`{"profile": {"content_settings": {"exceptions": {"auto_select_certificate": {"https://127.0.0.1:*,*": {"setting": {"filters": [{}]}}}}}}}`)
}
