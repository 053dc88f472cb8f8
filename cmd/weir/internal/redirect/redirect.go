// Package redirect sets the nftables rules that bring connections to a cluster's
// ports to the sidecar, in the network namespace of the process.
package redirect

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/weirmq/weir/config"
	"github.com/weirmq/weir/internal/sock"
	"github.com/weirmq/weir/internal/yamlfile"
)

// Removal deletes the table, which holds every rule. Adding it first makes that harmless if it is not there.
const Removal = "add table inet weir\ndelete table inet weir\n"

// IstioUser is the user ID that Istio reserves for its proxy.
const IstioUser = 1337

// Rules returns the script that replaces the redirection in one step. Without
// ports, those of upstream.brokers are redirected.
//
// A connection goes from the service to the sidecar, then to a mesh's proxy if there is one, and then to the broker. For the
// first step the chain comes before a mesh's, whose priority is -100. The proxy dials the broker's port anew, without the
// sidecar's mark, and would be sent back to the sidecar for ever: so it is let out, by meshUser or by ztunnel's mark.
func Rules(cfg *config.Config, ports []uint16, meshUser uint32) (string, error) {
	host, listenPort, err := yamlfile.SplitAddress(cfg.Listen)
	if err != nil || listenPort == 0 || !slices.Contains([]string{"", "0.0.0.0", "::", "127.0.0.1", "::1", "localhost"}, host) {
		return "", fmt.Errorf("redirected connections arrive on loopback, where listen: %s does not hear them; use a fixed port on 127.0.0.1 or 0.0.0.0", cfg.Listen)
	}
	if len(ports) == 0 {
		for _, broker := range cfg.Upstream.Brokers {
			if _, port, err := yamlfile.SplitAddress(broker); err == nil {
				ports = append(ports, port)
			}
		}
	}
	var list []string
	for _, port := range slices.Compact(slices.Sorted(slices.Values(ports))) {
		if owner := ownerOf(cfg, port); owner != "" {
			return "", fmt.Errorf("port %d cannot be redirected, since the sidecar uses it for %s; move that, or leave the port out", port, owner)
		}
		list = append(list, strconv.Itoa(int(port)))
	}
	return Removal + fmt.Sprintf(`table inet weir {
	chain output {
		type nat hook output priority -110; policy accept;
		meta priority 0:%x return comment "the sidecar's own connections"
		meta skuid %d return comment "a mesh's proxy"
		meta mark & 0xfff == 0x539 return comment "Istio's ambient mode"
		tcp dport { %s } redirect to :%d
	}
}
`, sock.OwnPriority, meshUser, strings.Join(list, ", "), listenPort), nil
}

func ownerOf(cfg *config.Config, port uint16) string {
	if cfg.BrokerPorts.First <= port && port <= cfg.BrokerPorts.Last {
		return "broker_ports"
	}
	for key, addr := range map[string]string{"admin": cfg.Admin, "metrics": cfg.Metrics} {
		if _, used, err := yamlfile.SplitAddress(addr); err == nil && used == port {
			return key
		}
	}
	return ""
}

// Apply runs a script as one transaction.
func Apply(ctx context.Context, script string) error {
	if runtime.GOOS != "linux" {
		return errors.New("redirection takes Linux; point the client's bootstrap address at the sidecar instead")
	}
	nft, err := exec.LookPath("nft")
	if err != nil {
		nft, err = exec.LookPath("/usr/sbin/nft")
		if err != nil {
			return errors.New("the program nft was not found: install the package nftables")
		}
	}
	cmd := exec.CommandContext(ctx, nft, "-f", "-")
	cmd.Stdin = strings.NewReader(script)
	output, err := cmd.CombinedOutput()
	reason, _, _ := strings.Cut(strings.TrimSpace(string(output)), "\n")
	switch {
	case err == nil:
		return nil
	case strings.Contains(reason, "not permitted"):
		return errors.New("changing nftables rules takes the capability NET_ADMIN: run as root, or grant it to the init container")
	}
	return fmt.Errorf("nft failed (%w): %s; redirection takes Linux 5.2 or later with nftables NAT", err, reason)
}
