//go:build bench

package bench

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/weirmq/weir/config"
	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/internal/kafka/auth/authtest"
	"github.com/weirmq/weir/proxy"
	"github.com/weirmq/weir/test/harness"
)

// TestFleetConsole times pages in Chromium, from the navigation until their figures show. The sidecars are real ones with
// TLS and dead letters, in this process. The silent ones accept a connection and say nothing.
func TestFleetConsole(t *testing.T) {
	const sidecars, silent, lettersEach, rounds = 300, 15, 20, 3
	// A survey is shown for 5 s, and each round is to ask the sidecars anew.
	const surveyLife = 5100 * time.Millisecond
	cluster, ca := harness.StartBrokers(t, 1, harness.BrokerOptions{}), authtest.NewCA(t)
	leaf := ca.Issue("sidecar", "127.0.0.1", "localhost")
	addresses := make([]string, sidecars)
	var starting sync.WaitGroup
	slots := make(chan struct{}, 8)
	for i := range addresses {
		slots <- struct{}{}
		starting.Go(func() {
			defer func() { <-slots }()
			var err error
			if i < silent {
				addresses[i], err = fleetSilent(t)
			} else {
				addresses[i], err = fleetSidecar(t, cluster, ca, leaf, i, lettersEach)
			}
			if err != nil {
				t.Error(err)
			}
		})
	}
	starting.Wait()
	if t.Failed() {
		return
	}

	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(harness.Need(t, "chromium")), chromedp.DisableGPU, chromedp.NoSandbox,
		chromedp.Flag("disable-component-update", true), chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	ctx, cancel := chromedp.NewExecAllocator(t.Context(), options...)
	defer cancel()
	ctx, cancel = chromedp.NewContext(ctx)
	defer cancel()
	growthMust(t, chromedp.Do(ctx, chromedp.Navigate("about:blank")))

	listen := harness.FreeAddr(t)
	console := harness.StartWeir(t, "console", "--listen", listen, "--admin", strings.Join(addresses, ","), "--admin-ca-file", ca.File)
	console.WaitStdout(listen, 1)
	letters := (sidecars - silent) * lettersEach
	figure := fmt.Sprintf("%d,%03d", letters/1000, letters%1000)
	report(t, "the overview, as the console starts", spread([]float64{fleetPage(t, ctx, listen, "", figure+" dead letters")}, "ms"), "2 s")
	for _, page := range []struct{ name, hash, text string }{
		{"the overview", "", figure + " dead letters"}, {"the dead letters", "letters", figure + " records"}, {"the audit log", "audit", "Older"},
	} {
		var times []float64
		for range rounds {
			time.Sleep(surveyLife)
			times = append(times, fleetPage(t, ctx, listen, page.hash, page.text))
		}
		report(t, fmt.Sprintf("%s, with %d sidecars of which %d are silent", page.name, sidecars, silent), spread(times, "ms"), "2 s")
	}
	report(t, "the console's resident memory", mebibytes(console.Usage().Resident), "")
}

// fleetPage returns the milliseconds until a page shows text.
func fleetPage(t *testing.T, ctx context.Context, console, hash, text string) float64 {
	start := time.Now()
	growthMust(t, chromedp.Do(ctx, chromedp.Navigate("http://"+console+"/#/"+hash)))
	harness.Retry(t, "the page is ready", func() error {
		page, err := chromedp.Run(ctx, chromedp.Evaluate[string](`document.body.innerText`))
		if err == nil && !strings.Contains(page, text) {
			err = fmt.Errorf("%q is not in %.1000q", text, page)
		}
		return err
	})
	took := time.Since(start)
	if dir := os.Getenv("WEIR_SCREENSHOTS"); dir != "" {
		picture, err := chromedp.Run(ctx, chromedp.FullScreenshot(100))
		growthMust(t, err)
		harness.WriteFile(t, filepath.Join(dir, "fleet-300-"+hash+".png"), string(picture))
	}
	growthMust(t, chromedp.Do(ctx, chromedp.Navigate("about:blank")))
	return float64(took) / float64(time.Millisecond)
}

func fleetSilent(t *testing.T) (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0") // the kernel accepts for it
	if err != nil {
		return "", err
	}
	t.Cleanup(func() { _ = listener.Close() })
	return listener.Addr().String(), nil
}

func fleetSidecar(t *testing.T, cluster *harness.Cluster, ca *authtest.CA, leaf authtest.Leaf, number, letters int) (string, error) {
	cfg := config.Default()
	cfg.Listen, cfg.Admin, cfg.DataDir, cfg.Service = "127.0.0.1:0", "127.0.0.1:0", t.TempDir(), fmt.Sprint("service-", number)
	cfg.Upstream.Brokers, cfg.AdminAccess.TLS = cluster.Bootstrap(), &config.TLS{CertFile: leaf.CertFile, KeyFile: leaf.KeyFile}
	sidecar, err := proxy.Start(t.Context(), cfg, proxy.Options{})
	if err != nil {
		return "", err
	}
	t.Cleanup(sidecar.Close)
	client, err := dlq.NewClient(dlq.ClientOptions{Addresses: []string{sidecar.AdminAddr()}, TLS: ca.Client()})
	if err != nil {
		return "", err
	}
	defer client.Close()
	var lines strings.Builder
	for i := range letters {
		fmt.Fprintf(&lines, `{"topic":"topic-%d","team":"team-%d","partition":0,"value":"%d of %d"}`+"\n", number%60, number%20, i, number)
	}
	_, err = client.Import(t.Context(), strings.NewReader(lines.String()), false)
	return sidecar.AdminAddr(), err
}
