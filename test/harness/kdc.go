package harness

import (
	"fmt"
	"path/filepath"
	"testing"
)

// Realm is that of every [KDC].
const Realm = "WEIR.TEST"

// KDC is MIT Kerberos on loopback. It serves TCP alone, since the harness reserves an address by its UDP port.
type KDC struct {
	*Process
	ConfigFile string // a krb5.conf for its clients

	t   testing.TB
	env []string
}

// StartKDC makes a realm with no principals, whose KDC demands preauthentication.
func StartKDC(t testing.TB) *KDC {
	t.Helper()
	dir, addr := t.TempDir(), FreeAddr(t)
	k := &KDC{t: t, ConfigFile: WriteFile(t, filepath.Join(dir, "krb5.conf"), fmt.Sprintf(`[libdefaults]
default_realm = %[1]s
dns_lookup_kdc = false
dns_canonicalize_hostname = false
udp_preference_limit = 1
renew_lifetime = 7d
[realms]
%[1]s = {
kdc = %[2]s
}
`, Realm, addr))}
	profile := WriteFile(t, filepath.Join(dir, "kdc.conf"), fmt.Sprintf(`[realms]
%[1]s = {
kdc_listen = ""
kdc_tcp_listen = %[2]s
database_name = %[3]s/principals
key_stash_file = %[3]s/stash
default_principal_flags = +preauth
}
[logging]
kdc = STDERR
`, Realm, addr, dir))
	k.env = []string{"KRB5_CONFIG=" + k.ConfigFile, "KRB5_KDC_PROFILE=" + profile}
	MustRun(t, Command{Path: Need(t, "kdb5_util"), Env: k.env, Args: []string{"create", "-s", "-P", "master"}})
	k.Process = Start(t, Command{Path: Need(t, "krb5kdc"), Env: k.env, Args: []string{"-n"}})
	WaitListening(t, addr)
	return k
}

// Admin runs a command of kadmin, such as addprinc or ktadd.
func (k *KDC) Admin(args ...string) {
	k.t.Helper()
	MustRun(k.t, Command{Path: Need(k.t, "kadmin.local"), Env: k.env, Args: append([]string{"-p", "admin"}, args...)})
}
