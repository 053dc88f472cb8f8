package config

import (
	"errors"
	"maps"
	"regexp"
	"slices"

	y "github.com/weirmq/weir/internal/yamlfile"
)

const (
	awsMSKIAM = "AWS_MSK_IAM"
	gssapi    = "GSSAPI"
)

// AWS adjusts the AWS SDK's credential chain.
type AWS struct {
	Profile string
	RoleARN string
}

// Kerberos is a principal with its keytab.
type Kerberos struct {
	Principal   string
	KeytabFile  string
	ConfigFile  string // "": $KRB5_CONFIG, or else /etc/krb5.conf
	ServiceName string // "": kafka
}

func (a *AWS) keys() y.Value {
	return y.Object(
		y.Key("profile", "A profile of the shared AWS files. Default: $AWS_PROFILE.", y.String(&a.Profile)),
		y.Key("role_arn", "A role to assume with the chain's credentials.", y.String(&a.RoleARN)),
	)
}

func (k *Kerberos) keys() y.Value {
	return y.Object(
		y.Key("principal", "The principal, as name@REALM.", y.String(&k.Principal)).Required(),
		y.Key("keytab_file", "Its keytab, read again when it changes.", y.Path(&k.KeytabFile)).Required(),
		y.Key("config_file", "The Kerberos configuration. Default: $KRB5_CONFIG, or else /etc/krb5.conf.", y.Path(&k.ConfigFile)),
		y.Key("service_name", "The brokers' sasl.kerberos.service.name. Default kafka.", y.String(&k.ServiceName)),
	)
}

// These are RFC 7628's, which Kafka enforces.
var (
	extensionName  = regexp.MustCompile(`^[A-Za-z]+$`)
	extensionValue = regexp.MustCompile(`^[ -~]+$`)
)

func saslExtensions(dst *map[string]string) y.Value {
	return y.Map(dst, y.String).Then(func(y.Position) error {
		for _, name := range slices.Sorted(maps.Keys(*dst)) {
			if name == "auth" || !extensionName.MatchString(name) {
				return errors.New("a name is letters alone, and not auth; write Java's extension_logicalCluster as logicalCluster")
			}
			if !extensionValue.MatchString((*dst)[name]) {
				return errors.New("the value of " + name + " is not printable ASCII")
			}
		}
		return nil
	})
}

// check says what the mechanism takes if the other keys do not fit it.
func (s *UpstreamSASL) check(y.Position) error {
	hasLogin := s.Username != "" || s.Password != "" || s.PasswordFile != ""
	hasToken := s.TokenFile != "" || s.OAuth != nil
	switch {
	case !s.isCredential():
		return nil
	case s.Extensions != nil && s.Mechanism != oauthBearer:
		return errors.New("extensions are for OAUTHBEARER alone")
	case s.AWS != nil && s.Mechanism != awsMSKIAM:
		return errors.New("aws is for AWS_MSK_IAM alone")
	case s.Kerberos != nil && s.Mechanism != gssapi:
		return errors.New("kerberos is for GSSAPI alone")
	}
	switch s.Mechanism {
	case oauthBearer:
		if hasLogin || (s.TokenFile != "") == (s.OAuth != nil) {
			return errors.New("OAUTHBEARER takes either token_file or oauth, and no username or password")
		}
	case awsMSKIAM:
		if hasLogin || hasToken {
			return errors.New("AWS_MSK_IAM takes its credentials from the AWS SDK's chain, and no username, password or token")
		}
	case gssapi:
		if hasLogin || hasToken || s.Kerberos == nil {
			return errors.New("GSSAPI takes kerberos: {principal, keytab_file}, and no username, password or token")
		}
	default:
		if hasToken || s.Username == "" || (s.Password != "") == (s.PasswordFile != "") {
			return errors.New(s.Mechanism + " takes username and either password_file or password, and no token")
		}
	}
	return nil
}
