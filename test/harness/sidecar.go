package harness

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// SidecarOptions shapes a sidecar's proxy.yaml and policies. With neither Rule
// nor Policies, one rule with a rule's defaults covers every topic.
type SidecarOptions struct {
	// Rule holds YAML lines for one rule over every topic, of the team "test":
	// "on_exhausted: spool\nretry: {deadline: 1s}".
	Rule string
	// Policies maps file names to whole team files, instead of Rule. An empty map means no rules.
	Policies map[string]string
	// Config holds more top-level lines of proxy.yaml, which replace the harness's own for the same key.
	Config string
	// Upstream holds more lines for the upstream section, such as tls and sasl.
	Upstream string
	Env      []string
}

// Sidecar is a `weir proxy`, or a `weir dev`.
type Sidecar struct {
	*Process
	Addr       string // the bootstrap address
	Admin      string // host:port of the admin API
	Dir        string // holds the three below
	ConfigFile string
	PolicyDir  string
	DataDir    string
}

// Bootstrap returns the sidecar's bootstrap address.
func (s *Sidecar) Bootstrap() []string { return []string{s.Addr} }

// StartSidecar starts `weir proxy` in front of upstream and waits until it is ready.
func StartSidecar(t testing.TB, upstream Endpoint, options SidecarOptions) *Sidecar {
	t.Helper()
	s := NewSidecar(t, upstream, options)
	s.Restart()
	return s
}

// NewSidecar writes a sidecar's files, and leaves starting it to Launch or Restart.
func NewSidecar(t testing.TB, upstream Endpoint, options SidecarOptions) *Sidecar {
	t.Helper()
	s := layOutSidecar(t, "sidecar")
	s.Args, s.Env = []string{"proxy", "--config", s.ConfigFile}, options.Env
	must(t, os.Mkdir(s.PolicyDir, 0o700))
	if options.Policies == nil {
		s.WriteRule(options.Rule)
	}
	for name, content := range options.Policies {
		s.WritePolicy(name, content)
	}

	var config strings.Builder
	for _, line := range []string{"listen: " + s.Addr, "admin: " + s.Admin, "data_dir: data", "policies: policies"} {
		key, _, _ := strings.Cut(line, " ")
		if !strings.Contains("\n"+options.Config, "\n"+key) {
			fmt.Fprintln(&config, line)
		}
	}
	fmt.Fprintf(&config, "upstream:\n  brokers: ['%s']\n%s%s\n",
		strings.Join(upstream.Bootstrap(), "', '"), indent(options.Upstream, "  "), options.Config)
	WriteFile(t, s.ConfigFile, config.String())
	return s
}

// StartDev starts `weir dev` with free ports, a data folder and more flags, and waits until it is ready.
func StartDev(t testing.TB, flags ...string) *Sidecar {
	t.Helper()
	s := layOutSidecar(t, "weir dev")
	s.Args = append([]string{"dev", "--listen", s.Addr, "--admin", s.Admin, "--data-dir", s.DataDir}, flags...)
	s.Restart()
	return s
}

func layOutSidecar(t testing.TB, name string) *Sidecar {
	t.Helper()
	dir := t.TempDir()
	s := &Sidecar{
		Addr: FreeAddr(t), Admin: FreeAddr(t), Dir: dir,
		ConfigFile: filepath.Join(dir, "proxy.yaml"),
		PolicyDir:  filepath.Join(dir, "policies"),
		DataDir:    filepath.Join(dir, "data"),
	}
	s.Process = newProcess(t, Command{Name: name, Path: Binary(t), Dir: dir}, func() error {
		status, body, err := get("http://" + s.Admin + "/readyz")
		if err == nil && status != http.StatusOK {
			err = fmt.Errorf("/readyz answers %d: %s", status, body)
		}
		return err
	})
	return s
}

// WritePolicy writes or replaces a file in the policy folder.
func (s *Sidecar) WritePolicy(name, content string) {
	s.t.Helper()
	WriteFile(s.t, filepath.Join(s.PolicyDir, name), content)
}

// WriteRule replaces the rule that [SidecarOptions.Rule] gave.
func (s *Sidecar) WriteRule(rule string) {
	s.t.Helper()
	s.WritePolicy("test.yaml", "team: test\nrules:\n  - topics: ['*']\n"+indent(rule, "    "))
}

// DLQ runs `weir dlq` against this sidecar, and demands exit status 0.
func (s *Sidecar) DLQ(args ...string) Result {
	s.t.Helper()
	return MustWeir(s.t, append(append([]string{"dlq"}, args...), "--admin", s.Admin)...)
}

// Pending returns the number of records that are stored and not yet delivered.
func (s *Sidecar) Pending() int {
	s.t.Helper()
	return len(s.DLQ("list", "--json").Lines())
}

// Metrics scrapes the sidecar.
func (s *Sidecar) Metrics() Metrics {
	s.t.Helper()
	return Scrape(s.t, s.Admin)
}

func indent(lines, prefix string) string {
	var indented strings.Builder
	for line := range strings.Lines(lines) {
		indented.WriteString(prefix + strings.TrimSuffix(line, "\n") + "\n")
	}
	return indented.String()
}
