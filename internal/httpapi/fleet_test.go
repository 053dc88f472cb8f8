package httpapi

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weirmq/weir/internal/kafka/auth/authtest"
)

func TestFleetFollowsDNS(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fleet, err := NewFleet([]string{" dns:pods.test:9644", "127.0.0.2:9644"}, ClientOptions{})
		if err != nil {
			t.Fatal(err)
		}
		for _, step := range []struct {
			after     time.Duration
			ips       string
			err       error
			want, why string
		}{
			{ips: "127.0.0.3 ::1 127.0.0.2", want: "127.0.0.2:9644 127.0.0.3:9644 [::1]:9644"},
			{ips: "127.0.0.4", want: "127.0.0.4:9644 127.0.0.2:9644"},
			{err: errors.New("no server"), want: "127.0.0.4:9644 127.0.0.2:9644", why: "cannot be looked up"},
			{after: staleAfter, err: errors.New("no server"), want: "127.0.0.2:9644", why: "cannot be looked up"},
			{ips: "127.0.0.4", want: "127.0.0.4:9644 127.0.0.2:9644"},
			{err: &net.DNSError{IsNotFound: true}, want: "127.0.0.2:9644", why: "has no address"},
		} {
			time.Sleep(step.after)
			fleet.Lookup = func(context.Context, string) (ips []netip.Addr, _ error) {
				for ip := range strings.FieldsSeq(step.ips) {
					ips = append(ips, netip.MustParseAddr(ip))
				}
				return ips, step.err
			}
			clients, failed := fleet.Find(t.Context())
			var got []string
			for _, client := range clients {
				got = append(got, client.Address())
			}
			if strings.Join(got, " ") != step.want || (step.why == "") != (failed == nil) || failed != nil && !strings.Contains(failed[0].Err.Error(), step.why) {
				t.Errorf("%+v: found %q, failed %v", step, got, failed)
			}
		}
	})
}

func TestFleetRefusesAWrongDNSAddress(t *testing.T) {
	for _, address := range []string{"dns:pods.test", "dns::9644", "dns:pods.test:http", "dns://pods.test:9644", "dns:pods.test:0"} {
		if _, err := NewFleet([]string{address}, ClientOptions{}); err == nil || !strings.Contains(err.Error(), "dns:NAME:PORT") {
			t.Errorf("%s: %v", address, err)
		}
	}
}

func TestFleetVerifiesTheNameAndNotThePodsAddress(t *testing.T) {
	ca := authtest.NewCA(t)
	pod := httptest.NewUnstartedServer(NewServer(Options{}).Mux)
	pod.TLS, pod.Config.ErrorLog = &tls.Config{Certificates: []tls.Certificate{ca.Issue("sidecar", "pods.test").Certificate}}, log.New(io.Discard, "", 0)
	pod.StartTLS()
	defer pod.Close()
	address := netip.MustParseAddrPort(pod.Listener.Addr().String())
	for name, trusted := range map[string]bool{"pods.test": true, "other.test": false} {
		fleet, err := NewFleet([]string{fmt.Sprintf("dns:%s:%d", name, address.Port())}, ClientOptions{TLS: FixedTLS(&tls.Config{RootCAs: ca.Pool})})
		if err != nil {
			t.Fatal(err)
		}
		fleet.Lookup = func(context.Context, string) ([]netip.Addr, error) { return []netip.Addr{address.Addr()}, nil }
		clients, _ := fleet.Find(t.Context())
		body, err := clients[0].Open(t.Context(), http.MethodGet, "/healthz", nil, nil)
		if err == nil {
			_ = body.Close()
		}
		if trusted != (err == nil) {
			t.Errorf("%s: %v", name, err)
		}
	}
}
