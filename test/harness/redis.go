package harness

import (
	"bufio"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"
)

// Redis is a real redis-server whose data outlives a restart.
type Redis struct {
	*Process
	Addr string
	URL  string
}

// StartRedis starts redis-server with `appendonly yes` and `noeviction`; args
// may override them. Without the program the test is [Unavailable].
func StartRedis(t testing.TB, args ...string) *Redis {
	t.Helper()
	path := Need(t, "redis-server")
	addr := FreeAddr(t)
	host, port, _ := strings.Cut(addr, ":")
	defaults := []string{
		"--bind", host, "--port", port, "--save", "",
		"--appendonly", "yes", "--appendfsync", "always", "--maxmemory-policy", "noeviction",
	}
	command := Command{Path: path, Args: append(defaults, args...), Dir: t.TempDir()}
	r := &Redis{Process: newProcess(t, command, func() error { return pingRedis(addr) }), Addr: addr, URL: "redis://" + addr}
	r.Restart()
	return r
}

func pingRedis(addr string) error {
	conn, err := net.DialTimeout("tcp", addr, 5*time.Second)
	if err != nil {
		return err
	}
	defer conn.Close()
	conn.SetDeadline(time.Now().Add(5 * time.Second))
	if _, err := conn.Write([]byte("PING\r\n")); err != nil {
		return err
	}
	answer, err := bufio.NewReader(conn).ReadString('\n')
	if err == nil && !strings.HasPrefix(answer, "+PONG") && !strings.HasPrefix(answer, "-NOAUTH") {
		err = fmt.Errorf("it answers %q", answer)
	}
	return err
}
