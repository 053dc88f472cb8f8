//go:build bench

package bench

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"github.com/weirmq/weir/test/harness"
)

// The Limits subjects give the real binary an input just below a limit, or well past it. Each has a process of its own,
// which the kernel ends at 2 GiB of data or 20 s of CPU, and that fails the subject. It collects garbage as in a container of 512 MiB.

func capProcess(t *testing.T, c *harness.Command) {
	c.Args = append([]string{"--data=2147483648", "--cpu=20", c.Path}, c.Args...)
	c.Path, c.Env = harness.Need(t, "prlimit"), append(c.Env, "GOGC=100", "GOMEMLIMIT=410MiB")
}

func startCappedSidecar(t *testing.T, cluster harness.Endpoint, options harness.SidecarOptions) *harness.Sidecar {
	sidecar := harness.NewSidecar(t, cluster, options)
	capProcess(t, &sidecar.Command)
	sidecar.Restart()
	return sidecar
}

// reportLimit takes the product's refusal, which is "" if it took the input, and words that it must have.
func reportLimit(t *testing.T, took time.Duration, peak int64, refusal, want string) {
	t.Helper()
	outcome := "taken"
	if refusal != "" {
		outcome = "refused"
	}
	report(t, outcome, fmt.Sprintf("%d ms, %s", took.Milliseconds(), mebibytes(peak)), "")
	if (refusal == "") != (want == "") || !strings.Contains(refusal, want) {
		t.Errorf("the refusal is %.400q, and should have %q", refusal, want)
	}
}

// runCapped samples the peak memory, since the figure that a child leaves behind includes its parent's.
func runCapped(t *testing.T, args ...string) (took time.Duration, peak int64, refusal string) {
	command := harness.Command{Name: "weir", Path: harness.Binary(t), Args: args}
	capProcess(t, &command)
	start := time.Now()
	p := harness.Start(t, command)
	for proc, _ := procfs.NewProc(p.Pid()); p.Running() && time.Since(start) < harness.Patience; time.Sleep(2 * time.Millisecond) {
		status, _ := proc.NewStatus() // it may have just exited
		peak = max(peak, int64(status.VmHWM))
	}
	if code := p.Wait(); code != 0 {
		refusal = fmt.Sprintf("exit status %d: %s%s", code, p.Log(), p.Stdout())
	}
	return time.Since(start), peak, refusal
}

// numbered joins n copies of a format, each with its number.
func numbered(n int, format, separator string) string {
	items := make([]string, n)
	for i := range items {
		items[i] = strings.ReplaceAll(format, "%d", fmt.Sprint(i))
	}
	return strings.Join(items, separator)
}

func tempFile(t *testing.T, name, text string) string {
	return harness.WriteFile(t, filepath.Join(t.TempDir(), name), text)
}

// baselinedFolder has teams of five rules, each of which asks for less than every baseline.
func baselinedFolder(t *testing.T, teams, baselines int) string {
	dir := t.TempDir()
	for team := range teams {
		rules := numbered(5, fmt.Sprintf("- {topics: 't%d.r%%d.*', acks: 1, mask: [card]}", team), "\n")
		harness.WriteFile(t, filepath.Join(dir, fmt.Sprintf("team-%d.yaml", team)), fmt.Sprintf("team: team-%d\nrules:\n%s", team, rules))
	}
	harness.WriteFile(t, filepath.Join(dir, "company.yaml"), "baseline:\n"+numbered(baselines, "- {topics: '*', acks: all, mask: [f%d]}", "\n"))
	return dir
}

func TestLimitsOfPolicies(t *testing.T) {
	for _, c := range []struct {
		name             string
		teams, baselines int
		refusal          string
	}{
		{"200 teams, 25 baselines", 200, 25, ""},
		{"1,999 teams, 256 baselines", 1999, 256, ""},
		{"2,560 baselines", 10, 2560, "more than 256 baselines"},
		{"5,000 teams", 5000, 1, "more than 2000 team files"},
	} {
		t.Run(c.name, func(t *testing.T) {
			took, peak, refusal := runCapped(t, "policy", "check", baselinedFolder(t, c.teams, c.baselines))
			reportLimit(t, took, peak, refusal, c.refusal)
		})
	}
}

const limitsDeployment = `apiVersion: apps/v1
kind: Deployment
metadata: {name: shop}
spec:
  template:
    metadata:
      labels: {app: shop}
    spec:
      containers:
        - name: shop
          image: shop
`

func TestLimitsOfInject(t *testing.T) {
	item := "- " + strings.ReplaceAll(strings.TrimSpace(limitsDeployment), "\n", "\n  ")
	for _, c := range []struct{ name, manifest, refusal string }{
		{"100 workloads", numbered(100, limitsDeployment, "---\n"), ""},
		{"1,000 workloads", numbered(1000, limitsDeployment, "---\n"), ""},
		{"a list of 3,000 with anchors", "kind: List\nitems:\n" + numbered(3000, strings.Replace(item, "labels:", "labels: &a%d", 1), "\n"), ""},
		{"31 MiB of other objects", limitsDeployment + numbered(31, "---\nkind: ConfigMap\ndata: {a: "+strings.Repeat("x", 1<<20)+"}\n", ""), ""},
		{"an object with 150,000 keys", limitsDeployment + "---\nkind: ConfigMap\ndata:\n" + numbered(150_000, "  key-%d: v", "\n"), ""},
		{"an object with 400,000 values", limitsDeployment + "---\nkind: Other\nspec: [" + strings.Repeat("1,", 400_000) + "]", ""},
		{"an object of 16 MiB", limitsDeployment + "---\nkind: Other\nspec: [" + strings.Repeat("1,", 8<<20) + "]", "limit of 3 MiB"},
		{"64 MiB", limitsDeployment + strings.Repeat("# comment\n", 64<<20/10), "limit of 32 MiB"},
		{"100,000 levels", limitsDeployment + "status: " + strings.Repeat("[", 100_000), "depth"},
		{"aliases of aliases", limitsDeployment + "a: &a [x, x]\n" + numbered(60, "a%d: &b [*a, *a]\nb%d: &a [*b, *b]", "\n"), "alias"},
	} {
		t.Run(c.name, func(t *testing.T) {
			took, peak, refusal := runCapped(t, "inject", tempFile(t, "manifest.yaml", c.manifest))
			reportLimit(t, took, peak, refusal, c.refusal)
		})
	}
}

// The files of credentials are refused at a sidecar's start. TestGrowthOfUsers has those that are taken.
func TestLimitsOfCredentialFiles(t *testing.T) {
	cluster := harness.StartBrokers(t, 1, harness.BrokerOptions{})
	keys := func(n int) (text string) {
		for i := range n {
			text += fmt.Sprintf("%064x\n", i+1)
		}
		return text
	}
	for _, c := range []struct{ name, config, text, refusal string }{
		{"640 keys", "store: {key_file: '%s'}", keys(640), "more than 64 keys"},
		{"a million users", "sasl: {users_file: '%s'}", numbered(1e6, "user-%d:password", "\n"), "larger than 4 MiB"},
		{"a million tokens", "admin: {listen: '127.0.0.1:0', users_file: '%s'}", numbered(1e6, "u:reader:0123456789abcdef%d", "\n"), "larger than 4 MiB"},
	} {
		t.Run(c.name, func(t *testing.T) {
			sidecar := harness.NewSidecar(t, cluster, harness.SidecarOptions{Config: fmt.Sprintf(c.config, tempFile(t, "file", c.text))})
			took, peak, refusal := runCapped(t, sidecar.Args...)
			reportLimit(t, took, peak, refusal, c.refusal)
		})
	}
}
