package config

import (
	"strings"
	"testing"
)

func TestStandbyKeysThatAreWrongTogether(t *testing.T) {
	const own, asClient = "mechanism: plain, username: u, password: p", "mechanism: plain, as_client: true"
	for upstream, want := range map[string]string{
		"standby: {same_offsets: true}":                                               "upstream.standby: brokers is required",
		"standby: {brokers: [s:1, b:1]}":                                              "is in upstream.brokers too",
		"cluster_id: a, standby: {brokers: s:1, cluster_id: a}":                       "is upstream.cluster_id too",
		"standby: {brokers: s:1, tls: {cert_file: c}}":                                "upstream.standby.tls: cert_file and key_file",
		"standby: {brokers: s:1, sasl: {mechanism: plain}}":                           "upstream.standby.sasl: PLAIN takes",
		"sasl: {" + asClient + "}, standby: {brokers: s:1}":                           "on both clusters or on neither",
		"sasl: {" + asClient + "}, standby: {brokers: s:1, sasl: {" + asClient + "}}": "a credential of its own",
		"standby: {brokers: s:1, credentials: {a: {" + own + "}}}":                    "the same principals",
	} {
		if _, got := read(t, "upstream: {brokers: b:1, "+upstream+"}"); !strings.Contains(got, want) {
			t.Errorf("%s gave %q, want %q", upstream, got, want)
		}
	}
}

func TestStandbyInheritsNothing(t *testing.T) {
	cfg, problems := read(t, "upstream: {brokers: b:1, tls: {}, sasl: {mechanism: plain, username: u, password: p}, standby: {brokers: 's:1,s:2'}}")
	if problems != "" {
		t.Fatal(problems)
	}
	if s := cfg.Upstream.Standby; len(s.Brokers) != 2 || s.TLS != nil || s.SASL != nil {
		t.Errorf("the standby is %+v", s)
	}
}
