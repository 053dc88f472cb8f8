package yamlfile

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

type sample struct {
	name, password string
	hosts          []string
}

func (s *sample) read(text string, env map[string]string) string {
	text, err := decodeText([]byte(text))
	if err != nil {
		return "f: " + err.Error()
	}
	doc, problems := parse("f", text)
	if doc != nil {
		lookup := func(name string) (string, bool) { v, ok := env[name]; return v, ok }
		problems = append(problems, doc.Decode(Object(
			Key("name", "", Name(&s.name)),
			Key("password", "", Secret(&s.password, func(text string) (string, error) { return text, nil })),
			Key("hosts", "", List(&s.hosts, Address)),
		), Options{Env: lookup, EmptyIsUnset: true})...)
	}
	return problems.Sorted().Error()
}

func TestVariables(t *testing.T) {
	env := map[string]string{"HOST": "a", "EMPTY": "", "TRICKY": "x\", name: y # ${HOST}"}
	var s sample
	problems := s.read("# ${UNSET}\n{hosts: [${HOST}:1, '${UNSET:-b}:2'], name: ${EMPTY:-}, password: \"${TRICKY} $${HOST} $x\"}", env)
	if got := fmt.Sprint(s); problems != "" || got != `{ x", name: y # ${HOST} ${HOST} $x [a:1 b:2]}` {
		t.Errorf("got %s and %s", got, problems)
	}
	if got := s.read("hosts: [${HOST}:1, ${UNSET}]", env); !strings.HasPrefix(got, "f:1:20: hosts: uses the environment variable UNSET, which is not set") {
		t.Error(got)
	}
}

func TestEmptyVariableIsNotTakenForTheDefault(t *testing.T) {
	if got := new(sample).read("name: ${EMPTY}", map[string]string{"EMPTY": ""}); !strings.Contains(got, "EMPTY, which is empty") {
		t.Errorf("got %q", got)
	}
}

func TestErrorsShowNoSecret(t *testing.T) {
	for _, text := range []string{
		"password: *hunter2", "password: !hunter2", "password: @hunter2", "password: 'hunter2", `password: "\hunter2"`,
		"password: [hunter2", "password: [hunter2]", "password: {hunter2}", "password: |hunter2", "password: >hunter2", "password: %hunter2",
		"password: a: hunter2", "password: `hunter2", "password: !!hunter2 x: [", "{password:hunter2}", "{password: a,hunter2}",
		"password hunter2: x", "pasword: hunter2", "password: hunter2\npassword: hunter2", "password=hunter2",
		"hosts: user:hunter2@host:1", "hosts: ${SECRET}", "name: ${UNSET:-/hunter2}", "password: &hunter2\n",
	} {
		if got := new(sample).read(text, map[string]string{"SECRET": "hunter2"}); got == "" || strings.Contains(got, "hunter2") {
			t.Errorf("%q: %q", text, got)
		}
	}
}

func TestLimits(t *testing.T) {
	bomb, merges := "x-0: &a0 [x, x]\n", "x-0: &a0 {a: b}\n"
	for i := 1; i < 200; i++ {
		bomb += fmt.Sprintf("x-%d: &a%[1]d [*a%d, *a%[2]d]\n", i, i-1)
		merges += fmt.Sprintf("x-%d: &a%[1]d {<<: [*a%d, *a%[2]d]}\n", i, i-1)
	}
	for _, c := range [][2]string{
		{bomb, "aliases expand to more than"},
		{merges, "aliases expand to more than"},
		{"hosts: &a [*a]", "expand without end"},
		{"hosts: " + strings.Repeat("[", 100_000), "nested more than"},
		{strings.Repeat("- ", 100_000), "nested more than"},
		{strings.Repeat("k: v\n", 5000), "duplicate key"},
		{"hosts: [" + strings.Repeat("x, ", 5000) + "]", "the rest are not shown"},
		{"name: a\x00", "not a text file"},
		{"hosts:\n\u00a0 - a:1", "non-breaking"},
		{"name:\u00a0a", "f:1:6: this is a non-breaking"},
		{"```yaml\nname: a\n```", "Markdown code fence"},
		{"name: a\u200bb", "U+200B"},
		{"name: caf\xe9", "not UTF-8"},
	} {
		if got := new(sample).read(c[0], nil); !strings.Contains(got, c[1]) {
			t.Errorf("%.30q:\n got %.300s\nwant %s", c[0], got, c[1])
		}
	}
	path := filepath.Join(t.TempDir(), "big.yaml")
	if err := os.WriteFile(path, make([]byte, maxFileBytes+1), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, problems := Open(path); problems.Error() != path+": is larger than the limit of 1MiB" {
		t.Error(problems)
	}
}

func TestUnits(t *testing.T) {
	for text, want := range map[string]int64{
		"512": 512, "512B": 512, "1kB": 1000, "1KiB": 1024, "1MB": 1e6, "1 MiB": 1 << 20, "1mib": 1 << 20, "1.5Gi": 3 << 29, "10G": 10e9, "2 bytes": 2, "1_000": 1000,
		"": -1, "MB": -1, "1.5": -1, "1,000": -1, "1 000": -1, "-1": -1, "1XB": -1, "1MB 2kB": -1, "0x10": -1, "1.000MB": -1,
	} {
		if got, err := ParseSize(text); err == nil && got != want || err != nil && want >= 0 {
			t.Errorf("size %q: got %d, %v", text, got, err)
		} else if again, _ := ParseSize(FormatSize(got)); again != got {
			t.Errorf("%d is shown as %s", got, FormatSize(got))
		}
	}
	for text, want := range map[string]time.Duration{
		"0": 0, "100ms": 100 * time.Millisecond, "8 S": 8 * time.Second, "1h30m": 90 * time.Minute, "1.5 hours": 90 * time.Minute, "7d": 7 * day, ".5s": time.Second / 2,
		"": -1, "8": -1, "1m30": -1, "s": -1, "1,5s": -1, "-1s": -1, "1y": -1, "1:30": -1, "1M": -1,
	} {
		if got, err := parseDuration(text); err == nil && got != want || err != nil && want >= 0 {
			t.Errorf("duration %q: got %v, %v", text, got, err)
		} else if again, _ := parseDuration(FormatDuration(got)); again != got {
			t.Errorf("%v is shown as %s", got, FormatDuration(got))
		}
	}
}

func FuzzRead(f *testing.F) {
	f.Add([]byte("name: a\nhosts: [${A}:1, &b b:2, *b]\n<<: {password: |\n  x\n}"))
	f.Add([]byte("\xff\xfen\x00:\x00 \x001\x00"))
	f.Add([]byte("1h30m"))
	f.Fuzz(func(t *testing.T, data []byte) {
		text := string(data)
		if got := new(sample).read(text, map[string]string{"A": "a"}); got != "" && !strings.HasPrefix(got, "f:") {
			t.Errorf("a problem does not name the file: %s", got)
		}
		size, _ := ParseSize(text)
		if duration, _ := parseDuration(text); size < 0 || duration < 0 {
			t.Errorf("%q is %d bytes or %v", text, size, duration)
		}
	})
}
