//go:build interop

package interop

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/weirmq/weir/test/harness"
)

// program drives a client library in another language, through a small program
// with these commands. A record is written KEY:VALUE, with NULL for a null.
//
//	produce BOOTSTRAP TOPIC
//
// reads lines of "CODEC RECORD RECORD...", sends the records with the header
// origin=interop, and prints "sent" once all of a line's are acknowledged.
//
//	consume BOOTSTRAP TOPIC GROUP COUNT PROTOCOL
//
// prints "RECORD NAME=VALUE,..." for that many records, commits, and leaves.
//
//	follow BOOTSTRAP TOPIC GROUP PROTOCOL INSTANCE
//
// prints each record's key, for good.
//
//	offer
//
// reads lines of "BOOTSTRAP TOPIC NAME=VALUE,... VALUE...", and sends the values without waiting, with one producer
// of those settings for each topic. It prints "TOPIC VALUE ok" or "TOPIC VALUE failed WHY" when it knows.
//
//	transact BOOTSTRAP TOPIC
//
// is for Java and librdkafka. It reads lines, and prints "done" after each: "begin", "commit", or a value to send.
// Where the client says that it must, it aborts instead, and prints "aborted" first.
type program func(t *testing.T, args ...string) harness.Command

func javaClient(t *testing.T, args ...string) harness.Command {
	return harness.Java(t, "WithJava", args...)
}

func pythonClient(script string) program {
	return func(t *testing.T, args ...string) harness.Command {
		return harness.Command{
			Name: script, Path: harness.Need(t, "python3"), Args: append([]string{"-B", "python/" + script}, args...),
			Env: []string{"PYTHONPATH=" + harness.Path(t, ".tools", "python")},
		}
	}
}

func nodeClient(t *testing.T, args ...string) harness.Command {
	return harness.Command{
		Name: "kafkajs", Path: harness.Need(t, "node"), Args: append([]string{"node/with_kafkajs.js"}, args...),
		Env: []string{"NODE_PATH=" + harness.Path(t, ".tools", "node", "node_modules"), "KAFKAJS_NO_PARTITIONER_WARNING=1"},
	}
}

func (p program) producer(t *testing.T, to harness.Endpoint, topic string) sender {
	t.Helper()
	input, feed, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer input.Close()
	command := p(t, "produce", to.Bootstrap()[0], topic)
	command.Input = input
	process, lines := harness.Start(t, command), 0
	t.Cleanup(func() { feed.Close() })
	return func(codec string, records []string) {
		t.Helper()
		fmt.Fprintln(feed, codec, strings.Join(records, " "))
		lines++
		process.WaitStdout("sent\n", lines)
	}
}

func (p program) consume(t *testing.T, from harness.Endpoint, topic, group string, count int, protocol string) []string {
	t.Helper()
	return harness.MustRun(t, p(t, "consume", from.Bootstrap()[0], topic, group, fmt.Sprint(count), protocol)).Lines()
}

func (p program) follow(t *testing.T, from harness.Endpoint, topic, group, protocol, instance string) func() []string {
	return printedBy(harness.Start(t, p(t, "follow", from.Bootstrap()[0], topic, group, protocol, instance)))
}

func printedBy(process *harness.Process) func() []string {
	return func() []string { return strings.Fields(process.Stdout()) }
}

// kcat sends only when its input ends, so each send is a new process.
type kcat struct{}

func (kcat) producer(t *testing.T, to harness.Endpoint, topic string) sender {
	return func(codec string, records []string) {
		t.Helper()
		harness.MustRun(t, harness.Command{
			Path:  harness.Need(t, "kcat"),
			Args:  []string{"-P", "-b", to.Bootstrap()[0], "-t", topic, "-z", codec, "-K", ":", "-Z", "-H", "origin=interop"},
			Stdin: strings.ReplaceAll(strings.Join(records, "\n"), "NULL", "") + "\n",
		})
	}
}

func (kcat) follow(t *testing.T, from harness.Endpoint, topic, group, _, _ string) func() []string {
	args := []string{"-b", from.Bootstrap()[0], "-u", "-f", `%k\n`, "-G", group, topic}
	return printedBy(harness.Start(t, harness.Command{Path: harness.Need(t, "kcat"), Args: args}))
}

func (kcat) consume(t *testing.T, from harness.Endpoint, topic, group string, count int, _ string) []string {
	t.Helper()
	return harness.MustRun(t, harness.Command{
		Path: harness.Need(t, "kcat"),
		Args: []string{
			"-b", from.Bootstrap()[0], "-X", "auto.offset.reset=earliest", "-c", fmt.Sprint(count),
			"-Z", "-f", `%k:%s %h\n`, "-G", group, topic,
		},
	}).Lines()
}
