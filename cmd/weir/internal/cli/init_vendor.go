package cli

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

const (
	starterPasswordFile = "kafka.password"
	// placeholderBroker stands in until the user names the cluster. It leads nowhere, and not off the machine.
	placeholderBroker = "127.0.0.1:1"
)

// starterVendor is what 'weir init --for' knows of a kind of cluster.
type starterVendor struct {
	security string // lines of the upstream section, with USER for the quoted user name
	rule     string // further lines of the rule
	brokers  string // where the bootstrap addresses are found
	user     string // the placeholder for --user; "": it takes none
	password string // what belongs in the password file; "": there is none
}

// starterVendors has under "" a cluster of no particular kind.
var starterVendors = map[string]starterVendor{
	"": {security: `  # tls: {ca_file: ca.pem}
  # sasl: {mechanism: SCRAM-SHA-512, username: weir, password_file: kafka.password}
`},
	"msk": {
		brokers: "BootstrapBrokerStringSaslIam from 'aws kafka get-bootstrap-brokers'",
		security: `  tls: {}
  # Credentials come from the AWS SDK's chain: the environment, the shared files, or the role of the pod, task or instance.
  # 'weir doctor' names the IAM actions that they lack.
  sasl:
    mechanism: AWS_MSK_IAM
    # aws: {role_arn: 'arn:aws:iam::ACCOUNT:role/NAME'}
`},
	"confluent": {
		brokers: "the bootstrap server in the cluster's settings", user: "API_KEY", password: "the API key's secret",
		security: `  tls: {}
  sasl:
    mechanism: PLAIN
    username: USER
    password_file: kafka.password
    # Or, for an identity pool:
    # mechanism: OAUTHBEARER
    # oauth: {token_url: 'https://HOST/PATH', client_id: ID, client_secret_file: oauth.secret}
    # extensions: {logicalCluster: lkc-ID, identityPoolId: pool-ID}
`},
	"eventhubs": {
		brokers: "the namespace's host name with port 9093", password: "the namespace's connection string",
		security: `  tls: {}
  sasl:
    mechanism: PLAIN
    username: $ConnectionString
    password_file: kafka.password
    # Or, with Microsoft Entra ID:
    # mechanism: OAUTHBEARER
    # oauth: {token_url: 'https://HOST/TENANT/oauth2/v2.0/token', client_id: ID, client_secret_file: oauth.secret, scopes: 'https://NAMESPACE_HOST/.default'}
`,
		rule: `
    # Event Hubs closes the connection on a request of more than 1,046,528 bytes.
    max_record_bytes: 1000000
`},
	"redpanda": {
		brokers: "the bootstrap server of the cluster's Kafka API", user: "USER_NAME", password: "the user's password",
		security: `  tls: {}
  sasl:
    mechanism: SCRAM-SHA-256 # or SCRAM-SHA-512, as the user was created
    username: USER
    password_file: kafka.password
`},
}

// toFill lists what the user has yet to supply, one step a line.
func (v starterVendor) toFill(hasBrokers, hasUser bool) (steps string) {
	if !hasBrokers {
		steps += "  set upstream.brokers to " + v.brokers + "\n"
	}
	if !hasUser && v.user != "" {
		steps += "  replace " + v.user + " in upstream.sasl.username\n"
	}
	if v.password != "" {
		steps += "  put " + v.password + " in " + starterPasswordFile + ", beside " + defaultConfigFile + "\n"
	}
	return steps
}

// touchPasswordFile leaves a file that exists as it is. While it is empty, the sidecar does not start.
func touchPasswordFile(dir string) error {
	if err := ignoreInGit(dir, "/"+starterPasswordFile); err != nil {
		return err
	}
	file, err := os.OpenFile(filepath.Join(dir, starterPasswordFile), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return file.Close()
}
