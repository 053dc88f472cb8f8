package httpapi

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"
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
