package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/weirmq/weir/test/harness"
)

// The commands run as written, but for the addresses: other tests may not share the default ports.
func TestReadmeTakesARecordThroughAnOutage(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile(harness.Path(t, "README.md"))
	if err != nil {
		t.Fatal(err)
	}
	blocks := regexp.MustCompile("(?s)```(?:sh|yaml)\n(.*?)```").FindAllStringSubmatch(string(page), -1)
	walk, policy := blocks[1][1], blocks[2][1]
	harness.MustWeir(t, "policy", "check", harness.WriteFile(t, filepath.Join(t.TempDir(), "payments.yaml"), policy))

	dev := harness.StartDev(t)
	var last harness.Result
	for line := range strings.Lines(walk) {
		command, _, _ := strings.Cut(strings.TrimSpace(line), "#")
		address := " --admin " + dev.Admin
		if strings.Contains(command, " payments") {
			address = " --bootstrap " + dev.Addr
		}
		shell := harness.Command{Path: "sh", Args: []string{"-c", strings.ReplaceAll(command, "bin/weir", harness.Binary(t)) + address}}
		if strings.Contains(command, "replay") { // it gives up on brokers that are slow to return
			harness.Eventually(t, "the replay succeeds", func() bool { return harness.Run(t, shell).Code == 0 })
		} else {
			last = harness.MustRun(t, shell)
		}
	}
	if last.Stdout != "before\nduring\n" {
		t.Errorf("the topic holds %q", last.Stdout)
	}
}
