package e2e

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/weirmq/weir/test/harness"
)

func TestIdentityToolsSayWhatTheyLackWithoutACredential(t *testing.T) {
	t.Parallel()
	s := startACLScene(t)
	config := harness.NewSidecar(t, s.relay, harness.SidecarOptions{Upstream: asClient}).ConfigFile
	if r := harness.Weir(t, "topic", "list", "--upstream-of", config); r.Code == 0 || !strings.Contains(r.Stderr, "use --bootstrap and --user") {
		t.Errorf("--upstream-of gave %+v", r)
	}
	if r := harness.Weir(t, "doctor", "--config", config); r.Code != 0 || !strings.Contains(r.Stdout, "no credential of its own") {
		t.Errorf("doctor gave %+v", r)
	}
	s.relay.Down()
	if r := harness.Weir(t, "doctor", "--config", config, "--timeout", "1s"); r.Code == 0 {
		t.Errorf("in an outage doctor gave %+v", r)
	}
}

func TestBrowserFiltersByPrincipalAndMasksForAReader(t *testing.T) {
	t.Parallel()
	const readToken, operatorToken, card = "read-0123456789abcdef", "operator-0123456789abcdef", "4111111111111111"
	b, s := startBrowser(t), startACLScene(t)
	s.allow("bob", kadm.OpWrite)
	sidecar := s.sidecar(harness.SidecarOptions{Upstream: asClient, Rule: "max_record_bytes: 10\non_invalid: dead_letter\nmask: [card]"})
	harness.WriteFile(t, filepath.Join(sidecar.Dir, "read"), readToken)
	harness.WriteFile(t, filepath.Join(sidecar.Dir, "operator"), operatorToken)
	reconfigure(t, sidecar, "admin: "+sidecar.Admin, "admin: {listen: '"+sidecar.Admin+"', read_token_file: read, operator_token_file: operator}")
	for _, user := range []string{"ann", "bob", "bob"} {
		conn := harness.DialAs(t, sidecar.Addr, user, passwordOf(user)) // s.dial reads metrics, which need a token here
		describeTopics(conn, s.topic)
		checkCustody(t, conn, s.topic, harness.PlainBatch(`{"card":"`+card+`","by":"`+user+`"}`))
	}
	checkNoCard := func() {
		t.Helper()
		if page := browserGet(b, chromedp.Evaluate[string](`document.body.innerHTML`)); strings.Contains(page, card) {
			t.Errorf("a reader is shown the card:\n%s", page)
		}
	}

	b.do(chromedp.Navigate("http://" + sidecar.Admin + "/#/letters"))
	b.press("Read-only or operator token", readToken+kb.Enter)
	b.await("3 records")
	b.press("Principal", "ann"+kb.Enter)
	b.await("1 record")
	checkNoCard()
	b.press(browserGet(b, chromedp.Evaluate[string](`document.querySelector('a.mono').innerText`)), kb.Enter)
	b.await("The policy masks parts of this record", "[weir:masked]", `"by": "ann"`)
	checkNoCard()
	browserGet(b, chromedp.Evaluate[string](`location.hash += '/mend'`))
	b.await("this token only reads")
	checkNoCard()
	b.press("Sign out", kb.Enter)
	b.press("Read-only or operator token", operatorToken+kb.Enter)
	b.retype("Value", `{"card":"[weir:masked]"}`)
	b.await("is never stored")
	b.press("← Record", kb.Enter)
	b.await(card)
}
