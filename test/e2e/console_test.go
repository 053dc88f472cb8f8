package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/weirmq/weir/test/harness"
)

// consoleTools runs weir's client commands against one cluster.
type consoleTools struct {
	t  *testing.T
	to harness.Endpoint
}

func (c consoleTools) try(stdin string, args ...string) harness.Result {
	c.t.Helper()
	args = append(args, "--bootstrap", strings.Join(c.to.Bootstrap(), ","))
	return harness.Run(c.t, harness.Command{Path: harness.Binary(c.t), Args: args, Stdin: stdin})
}

func (c consoleTools) run(stdin string, args ...string) harness.Result {
	c.t.Helper()
	result := c.try(stdin, args...)
	if result.Code != 0 {
		c.t.Fatalf("weir %q exited with %d: %s", args, result.Code, result.Stderr)
	}
	return result
}

func (c consoleTools) prints(want string, args ...string) {
	c.t.Helper()
	if got := c.run("", args...).Stdout; got != want {
		c.t.Errorf("weir %q printed %q, want %q", args, got, want)
	}
}

func (c consoleTools) fails(code int, message, stdin string, args ...string) {
	c.t.Helper()
	if got := c.try(stdin, args...); got.Code != code || !strings.Contains(got.Stderr, message) {
		c.t.Errorf("weir %q exited with %d and said %q, want %d and %q", args, got.Code, got.Stderr, code, message)
	}
}

func TestConsoleProduceAndConsume(t *testing.T) {
	harness.EachUpstream(t, func(t *testing.T, cluster *harness.Cluster) {
		weir, topic := consoleTools{t, cluster}, harness.CreateTopic(t, cluster, 2)
		weir.run("\ufeffa:1\r\nb:\nNULL:NULL\nc:\xff\x1b:", "produce", topic, "--partition", "1", "--key-separator", ":",
			"--null", "NULL", "--header", "h=x=y", "--compression", "zstd")

		weir.prints("a=1\nb=\n=\nc=\xff\x1b:\n", "consume", topic, "--exit", "--key-separator", "=")
		weir.prints("", "consume", topic, "--exit", "--partition", "0")
		weir.prints("1\n", "consume", topic, "--from", "1h", "--max", "1")
		lines := weir.run("", "consume", topic, "--exit", "--from", "1", "--json").Lines()
		want := []string{`"key":"b","value":"",`, `"key":null,"value":null,`, `"value_base64":"/xs6","headers":[{"name":"h","value":"x=y"}]`}
		if !slices.EqualFunc(lines, want, strings.Contains) {
			t.Errorf("--json printed %q, want lines with %q", lines, want)
		}

		weir.fails(1, "line 2 has no", "k:v\nbare\nk:w\n", "produce", topic, "--key-separator", ":")
		weir.fails(1, "raise --max-bytes", strings.Repeat("x", 2000), "produce", topic, "--max-bytes", "1024")
		weir.fails(1, "there is no topic", "", "consume", harness.UniqueName(t))
		weir.fails(2, "earliest, latest", "", "consume", topic, "--from", "yesterday")
		if got := len(harness.ReadTopic(t, cluster, topic)); got != 5 {
			t.Errorf("the topic holds %d records, want 5", got)
		}
	})
}
