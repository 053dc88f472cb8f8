package auth

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync/atomic"

	krbclient "github.com/jcmturner/gokrb5/v8/client"
	krbconfig "github.com/jcmturner/gokrb5/v8/config"
	"github.com/jcmturner/gokrb5/v8/keytab"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/kerberos"
)

// KerberosLogin is a principal with its keytab.
type KerberosLogin struct {
	Principal   string // without a realm, it is in the default one
	KeytabFile  string
	ConfigFile  string // "": $KRB5_CONFIG, or else /etc/krb5.conf
	ServiceName string // "": kafka
}

// kerberosFiles is what a login's two files hold.
type kerberosFiles struct {
	name, realm string
	keytab      *keytab.Keytab
	config      *krbconfig.Config
}

var errKDCSilent = errors.New("the KDC has not responded in time")

// kerberosMechanism keeps one Kerberos client, whose tickets all connections share, so that they need no KDC while those hold.
// It starts another when the files change, and after a broker has refused a ticket, whose service key may have been replaced.
type kerberosMechanism struct {
	service    string
	files      *watched[*kerberosFiles]
	wasRefused atomic.Bool

	turn     chan struct{} // held while the fields below are in use
	client   *krbclient.Client
	madeFrom *kerberosFiles
}

func newKerberosMechanism(login *KerberosLogin, log *slog.Logger) (sasl.Mechanism, error) {
	if login == nil {
		return nil, errors.New("GSSAPI takes a principal and a keytab")
	}
	parse := func(contents [][]byte) (*kerberosFiles, error) {
		return parseKerberosFiles(login.Principal, contents[0], string(contents[1]))
	}
	files, err := watch(log, parse, login.KeytabFile, cmp.Or(login.ConfigFile, os.Getenv("KRB5_CONFIG"), "/etc/krb5.conf"))
	if err != nil {
		return nil, err
	}
	return &kerberosMechanism{service: cmp.Or(login.ServiceName, "kafka"), files: files, turn: make(chan struct{}, 1)}, nil
}

func parseKerberosFiles(principal string, keys []byte, configText string) (*kerberosFiles, error) {
	config, err := krbconfig.NewFromString(configText)
	if err != nil && !errors.As(err, new(krbconfig.UnsupportedDirective)) {
		return nil, fmt.Errorf("the Kerberos configuration cannot be read: %w", err)
	}
	// A keytab can always get a new ticket, whereas a renewal ends at a limit.
	config.LibDefaults.RenewLifetime = 0

	name, realm, _ := strings.Cut(principal, "@")
	files := &kerberosFiles{name: name, realm: cmp.Or(realm, config.LibDefaults.DefaultRealm), keytab: keytab.New(), config: config}
	if files.realm == "" {
		return nil, fmt.Errorf("there is no default_realm; write the principal as %s@REALM", name)
	}
	hasKDC := slices.ContainsFunc(config.Realms, func(r krbconfig.Realm) bool { return r.Realm == files.realm && len(r.KDC) > 0 })
	if !hasKDC && !config.LibDefaults.DNSLookupKDC {
		return nil, fmt.Errorf("realm %s has no KDC; name one under [realms] in that file itself, or set dns_lookup_kdc = true", files.realm)
	}
	if files.keytab.Unmarshal(keys) != nil { // its text may repeat the keys
		return nil, errors.New("the keytab is damaged, or is no keytab; check it with klist -k")
	}
	var keyTypes []int32
	for _, entry := range files.keytab.Entries {
		if entry.Principal.Realm == files.realm && strings.Join(entry.Principal.Components, "/") == name {
			keyTypes = append(keyTypes, entry.Key.KeyType)
		}
	}
	// The KDC may pick any type that is offered, also one that the keytab lacks.
	offered := &config.LibDefaults.DefaultTktEnctypeIDs
	*offered = slices.DeleteFunc(*offered, func(keyType int32) bool { return !slices.Contains(keyTypes, keyType) })
	if len(*offered) == 0 {
		return nil, fmt.Errorf("the keytab has no key for %s@%s of a type in default_tkt_enctypes; check it with klist -ke", name, files.realm)
	}
	return files, nil
}

func (*kerberosMechanism) Name() string { return GSSAPI }

func (k *kerberosMechanism) refused() { k.wasRefused.Store(true) }

// Authenticate does not wait past the end of ctx, which the Kerberos library ignores.
func (k *kerberosMechanism) Authenticate(ctx context.Context, addr string) (sasl.Session, []byte, error) {
	select {
	case k.turn <- struct{}{}:
	case <-ctx.Done():
		return nil, nil, errKDCSilent
	}
	var (
		session sasl.Session
		token   []byte
		err     error
	)
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer func() { <-k.turn }()
		session, token, err = kerberos.Auth{Client: k.currentClient(), Service: k.service}.AsMechanism().Authenticate(ctx, addr)
	}()
	select {
	case <-done:
		return session, token, err
	case <-ctx.Done():
		return nil, nil, errKDCSilent
	}
}

// currentClient gives up the old client only for one that has logged in, since its tickets may outlast an outage of the KDC.
func (k *kerberosMechanism) currentClient() *krbclient.Client {
	files := k.files.get()
	if !k.wasRefused.Swap(false) && files == k.madeFrom {
		return k.client
	}
	// Active Directory does not negotiate FAST.
	fresh := krbclient.NewWithKeytab(files.name, files.realm, files.keytab, files.config, krbclient.DisablePAFXFAST(true))
	if k.client != nil {
		if fresh.Login() != nil {
			return k.client
		}
		k.client.Destroy()
	}
	k.client, k.madeFrom = fresh, files
	return fresh
}
