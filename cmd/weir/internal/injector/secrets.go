package injector

import (
	"crypto/x509"
	"fmt"
	"slices"
)

// The labels of the passwords that are no namespace's.
const (
	brokersAdmin = "brokers"
	redisAdmin   = "redis"
	consoleToken = "console to sidecars"
)

const (
	server = x509.ExtKeyUsageServerAuth
	client = x509.ExtKeyUsageClientAuth
)

// userOf is a namespace's name at the brokers and in Redis. The prefix keeps a namespace called admin from being one.
func userOf(namespace string) string { return "namespace-" + namespace }

func (r *root) kafkaPassword(namespace string) []byte { return r.password("kafka " + namespace) }
func (r *root) redisPassword(namespace string) []byte { return r.password("redis " + namespace) }

// serviceHost is the name of one of the chart's Services, whose namespace is home.
func serviceHost(service, home string) string { return service + "." + home + ".svc" }

// chartSecrets are those that the chart's own pods mount, by name.
func (r *root) chartSecrets(home string) map[string]files {
	brokersHost := serviceHost("weir", home)
	brokers := r.issue("weir-broker", []string{"weir-broker", brokersHost, "*." + brokersHost, "localhost", "127.0.0.1"}, server, client)
	redis := r.issue("weir-redis", []string{serviceHost("weir-redis", home)}, server)
	console := r.issue("weir-console", []string{serviceHost("weir-console", home), "localhost", "127.0.0.1"}, server)
	consoleClient := r.consoleClient()
	operator, reader := r.password("console operator"), r.password("console reader")
	return map[string]files{
		brokersSecret: {
			"ca.crt": r.authorities, "tls.crt": brokers.certificate, "tls.key": brokers.key,
			"admin.password": r.password(brokersAdmin), "users": fmt.Appendf(nil, "admin:%s\n", r.password(brokersAdmin)),
		},
		"weir-redis": {"tls.crt": redis.certificate, "tls.key": redis.key, "password": r.password(redisAdmin)},
		"weir-console": {
			"ca.crt": r.authorities, "tls.crt": console.certificate, "tls.key": console.key,
			"client.crt": consoleClient.certificate, "client.key": consoleClient.key, "sidecars.token": r.password(consoleToken),
			"operator.token": operator, "reader.token": reader,
			"users": fmt.Appendf(nil, "operator:operator:%s\nreader:reader:%s\n", operator, reader),
		},
	}
}

func (r *root) consoleClient() keyPair { return r.selfSignedClient("weir-console client") }

// sidecarKeys are a namespace's. Nothing in them opens another namespace's store or admin API: the console's token is
// the same everywhere, but an admin API admits only the console's certificate and that of its own namespace.
func (r *root) sidecarKeys(home, namespace string) files {
	admin := r.issue("sidecars "+namespace, []string{serviceHost(sidecarsService, home), "localhost", "127.0.0.1"}, server)
	own, token := r.selfSignedClient("client "+namespace), r.password("admin "+namespace)
	return files{
		"ca.crt": r.authorities, "store.key": r.storeKeyFile(namespace),
		"kafka.password": r.kafkaPassword(namespace), "redis.password": r.redisPassword(namespace),
		"admin.crt": admin.certificate, "admin.key": admin.key,
		"admin-clients.crt": slices.Concat(r.consoleClient().certificate, own.certificate),
		"admin.users":       fmt.Appendf(nil, "console:operator:%s\n%s:operator:%s\n", r.password(consoleToken), userOf(namespace), token),
		"client.crt":        own.certificate, "client.key": own.key, "client.token": token,
	}
}

// sidecarEnvironment lets `kubectl exec POD -c weir -- weir dlq stats` work without flags.
var sidecarEnvironment = map[string]string{
	"WEIR_ADMIN":            "https://127.0.0.1:9644",
	"WEIR_ADMIN_TOKEN_FILE": "/etc/weir-keys/client.token",
	"WEIR_ADMIN_CA_FILE":    "/etc/weir-keys/ca.crt",
	"WEIR_ADMIN_CERT_FILE":  "/etc/weir-keys/client.crt",
	"WEIR_ADMIN_KEY_FILE":   "/etc/weir-keys/client.key",
}
