package e2e

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirmq/weir/test/harness"
)

// browser is a tab of headless Chromium.
type browser struct {
	*testing.T
	ctx context.Context
}

func startBrowser(t *testing.T) browser {
	ctx, closeTab := chromedp.NewContext(sharedChromium(t), chromedp.WithNewBrowserContext())
	if err := chromedp.Do(ctx); err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(ctx, 4*time.Minute)
	t.Cleanup(cancel)
	messages, faults := chromedp.Console(ctx), make(chan []string)
	go func() {
		var seen []string
		for m, err := range messages {
			if err != nil {
				break
			} else if m.IsException() || m.Source == "security" {
				seen = append(seen, m.String())
			}
		}
		faults <- seen
	}()
	t.Cleanup(func() {
		closeTab()
		if seen := <-faults; seen != nil {
			t.Errorf("the browser reported: %q", seen)
		}
	})
	return browser{t, ctx}
}

func (b browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.Helper()
	if err := chromedp.Do(b.ctx, steps...); err != nil {
		b.Fatal(err)
	}
}

func browserGet[T any](b browser, action chromedp.Action[T]) T {
	b.Helper()
	value, err := chromedp.Run(b.ctx, action)
	if err != nil {
		b.Fatal(err)
	}
	return value
}

// await waits until the page shows all of these texts.
func (b browser) await(texts ...string) {
	b.Helper()
	harness.Retry(b.T, "the page shows some text", func() error {
		page, err := chromedp.Run(b.ctx, chromedp.Evaluate[string](`document.body?.innerText ?? ''`))
		if err != nil { // one page is giving way to the next
			return err
		}
		for _, text := range texts {
			if !strings.Contains(page, text) {
				return fmt.Errorf("%q is not in:\n%s", text, page)
			}
		}
		return nil
	})
}

// press uses no mouse: it types keys at the control whose text or label starts so, which the Tab key must stop at.
func (b browser) press(label, keys string) {
	b.Helper()
	focus := fmt.Sprintf(`[...document.querySelectorAll('a, button, input, select, textarea')].some(e => e.tabIndex >= 0 &&
		(e.ariaLabel ?? (e.labels?.[0] ?? e).innerText).startsWith(%q) && (e.focus(), document.activeElement === e))`, label)
	harness.Eventually(b.T, "the keyboard reaches "+label, func() bool { return browserGet(b, chromedp.Evaluate[bool](focus)) })
	b.do(chromedp.KeyEvent(keys))
}

// retype replaces what a field holds.
func (b browser) retype(label, text string) {
	b.Helper()
	b.press(label, "")
	browserGet(b, chromedp.Evaluate[bool](fmt.Sprintf(`document.activeElement.select(), document.execCommand('insertText', false, %q)`, text)))
}

// inspect checks the page on a phone's screen and on a desktop's. With WEIR_SCREENSHOTS=DIR it keeps pictures of both.
func (b browser) inspect(name string) {
	b.Helper()
	for _, width := range []int64{360, 1280} {
		b.do(chromedp.EmulateViewport(width, 800))
		if browserGet(b, chromedp.Evaluate[bool](`document.documentElement.scrollWidth > innerWidth`)) {
			b.Errorf("the page %s is wider than a screen of %d pixels", name, width)
		}
		if dir := os.Getenv("WEIR_SCREENSHOTS"); dir != "" {
			harness.WriteFile(b.T, filepath.Join(dir, fmt.Sprintf("%s-%d.png", name, width)), string(browserGet(b, chromedp.FullScreenshot(100))))
		}
	}
	if browserGet(b, chromedp.Evaluate[bool](`!!document.querySelector('marquee') || /[\x1b\u202e]/.test(document.body.innerText)`)) {
		b.Errorf("the page %s took a record's text for more than text", name)
	}
	if browserGet(b, chromedp.Evaluate[bool](`performance.getEntriesByType('resource').some(r => !r.name.startsWith(location.origin + '/'))`)) {
		b.Errorf("the page %s fetched something from elsewhere", name)
	}
}

func TestBrowserFiltersOpensAndReplaysARecord(t *testing.T) {
	t.Parallel()
	const readToken, operatorToken, markup = "read-0123456789abcdef", "operator-0123456789abcdef", "<marquee>\x1b[31m\u202e"
	const shownMarkup = `<marquee>\x1b[31m\u202e`
	b, cluster := startBrowser(t), harness.SharedBroker(t)
	payments, clicks, relay := harness.CreateTopic(t, cluster, 1), harness.CreateTopic(t, cluster, 1), harness.StartRelay(t, cluster)
	sidecar := harness.NewSidecar(t, relay, harness.SidecarOptions{Rule: "on_exhausted: spool\nretry: {attempts: 1}\n" + dlqSetAsideRule})
	config, err := os.ReadFile(sidecar.ConfigFile)
	if err != nil {
		t.Fatal(err)
	}
	harness.WriteFile(t, filepath.Join(sidecar.Dir, "read"), readToken)
	harness.WriteFile(t, filepath.Join(sidecar.Dir, "operator"), operatorToken)
	harness.WriteFile(t, sidecar.ConfigFile, strings.Replace(string(config), "admin: "+sidecar.Admin,
		"admin: {listen: '"+sidecar.Admin+"', read_token_file: read, operator_token_file: operator}", 1))
	sidecar.Restart()

	b.do(chromedp.Navigate("http://" + sidecar.Admin + "/#/letters"))
	b.await("Sign in")
	b.press("Read-only or operator token", "wrong"+kb.Enter)
	b.await("does not accept that token")
	b.inspect("sign-in")
	b.press("Read-only or operator token", readToken+kb.Enter)
	b.await("Nothing is pending", "read only")
	b.inspect("empty")

	wanted := `{"card":4111111111111111111,"note":"<marquee>","items":[1,{}]}`
	dlqSend(t, sidecar, harness.Sarama, append(harness.Records(payments, "other", "\x00\xff"), &kgo.Record{
		Topic: payments, Key: []byte(markup), Value: []byte(wanted), Headers: []kgo.RecordHeader{{Key: markup, Value: []byte(markup)}},
	})...)
	dlqSend(t, sidecar, harness.Franz, harness.Records(clicks, harness.Numbered("click", 60)...)...)
	harness.MustRun(t, harness.Command{
		Path: harness.Binary(t), Args: []string{"dlq", "import", "-", "--admin", sidecar.Admin}, Env: []string{"WEIR_ADMIN_TOKEN=" + operatorToken},
		Stdin: `{"topic":"` + payments + `","partition":0,"team":"<marquee>","error":"failed: <marquee>\u001b[31m\u202e","value":"imported"}`,
	})
	b.press("Filter", kb.Enter)
	b.await("64 records, oldest first")
	if !browserGet(b, chromedp.Evaluate[bool](`[...document.querySelectorAll('button')].filter(b => /^(Replay|Purge)/.test(b.innerText)).every(b => b.disabled)`)) {
		t.Error("a read-only token is offered a replay or a purge")
	}
	b.press("Next page", kb.Enter)
	b.await("First page", "failed: "+shownMarkup)
	b.press("Sign out", kb.Enter)
	b.await("Sign in")
	b.press("Read-only or operator token", operatorToken+kb.Enter)
	b.await("64 records")

	b.press("Since", "yesterday"+kb.Enter)
	b.await("is not an age")
	b.press("Clear", kb.Enter)
	b.await("64 records")
	b.press("Topic", "*"+payments[len(payments)-8:]+kb.Enter)
	b.await("4 records, oldest first", shownMarkup)
	b.inspect("letters")
	id := browserGet(b, chromedp.Evaluate[string](`document.querySelectorAll('a.mono')[2].innerText`))
	b.press(id, kb.Enter)
	b.await("Record "+id, `"card": 4111111111111111111,`, shownMarkup+"\n", "lacks the header")
	b.inspect("record")
	b.press("Replay", kb.Enter)
	b.await("0 records will be sent", "still break their rule")
	b.do(chromedp.SendKeys(`input[name=skip_checks]`, " "))
	b.await("1 record will be sent")
	b.inspect("replay")
	b.press("Replay 1 record", kb.Enter) // without a name, which the form then asks for
	b.press("Your name", "Zoë"+kb.Enter)
	b.await("Replayed 1 record")
	harness.CheckOnce(t, harness.ReadTopic(t, cluster, payments), []string{wanted})
	b.press("Close", kb.Enter)
	b.await("kept as history", "Receipt", payments+", partition 0")

	b.press("Dead letters", kb.Enter)
	b.await("63 records")
	b.press("Select this page", " ")
	b.press("Purge 50 selected", kb.Enter)
	b.await("50 records will be deleted")
	b.press("Purge 50 records", kb.Enter)
	b.await("Purged 50 records")
	b.inspect("purge")
	b.do(chromedp.KeyEvent(kb.Escape))
	b.await("13 records, oldest first")

	b.press("Audit log", kb.Enter)
	b.await("50 purged", "1 replayed", "says Zoë (unverified)", id, payments)
	b.inspect("audit")
	b.press("Policy", kb.Enter)
	b.await("Team test", "on_exhausted", "spool")
	b.inspect("policy")

	b.press("Overview", kb.Enter)
	b.await("healthy", "all closed", "raised to all", "13 dead letters of "+clicks)
	relay.OnProduce(func(harness.Request) harness.Fault { return harness.Refuse(kerr.NotEnoughReplicas) })
	dlqSend(t, sidecar, harness.Sarama, &kgo.Record{Topic: payments, Headers: []kgo.RecordHeader{{Key: "absent"}}})
	b.await("1 record waits in the outbox", "Held up by: NOT_ENOUGH_REPLICAS", "Last error")
	b.inspect("overview")
	sidecar.Kill()
	b.await("The sidecar does not respond")
	b.press("Policy", kb.Enter)
	b.await("Try again")
	b.inspect("error")
}
