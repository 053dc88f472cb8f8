package auth

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	awsconfig "github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/processcreds"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/aws/smithy-go/logging"
	"github.com/twmb/franz-go/pkg/sasl"
	msk "github.com/twmb/franz-go/pkg/sasl/aws"
)

const (
	// awsSessionName is fixed, since it is part of the principal, which may not change when a connection authenticates again.
	awsSessionName = "weir"
	// awsTimeout bounds a request for credentials. The SDK sets no limit, and every connection waits for the one under way.
	awsTimeout = 10 * time.Second
)

// AWSLogin adjusts the AWS SDK's credential chain. The zero value leaves it as it is.
type AWSLogin struct {
	Profile string
	RoleARN string // assumed with the chain's credentials
}

// newAWSMechanism is the only way to the SDK's chain, which may end at the instance metadata service.
func newAWSMechanism(login AWSLogin) (sasl.Mechanism, error) {
	credentials, err := resolveAWSChain(login)
	if err != nil {
		return nil, err
	}
	return msk.ManagedStreamingIAM((&awsChain{login: login, credentials: credentials}).auth), nil
}

// resolveAWSChain picks the source of credentials from the environment and the shared files.
func resolveAWSChain(login AWSLogin) (*aws.CredentialsCache, error) {
	cfg, err := awsconfig.LoadDefaultConfig(context.Background(),
		awsconfig.WithSharedConfigProfile(login.Profile),
		awsconfig.WithDefaultRegion("aws-global"), // for STS alone
		awsconfig.WithLogger(logging.Nop{}),
		awsconfig.WithHTTPClient(awshttp.NewBuildableClient().WithTimeout(awsTimeout)),
		awsconfig.WithAssumeRoleCredentialOptions(func(o *stscreds.AssumeRoleOptions) {
			o.RoleSessionName = cmp.Or(o.RoleSessionName, awsSessionName)
		}),
		awsconfig.WithWebIdentityRoleCredentialOptions(func(o *stscreds.WebIdentityRoleOptions) {
			o.RoleSessionName = cmp.Or(o.RoleSessionName, awsSessionName)
		}))
	if err != nil {
		return nil, fmt.Errorf("reading the AWS settings: %w", err)
	}
	if login.RoleARN == "" {
		return cfg.Credentials.(*aws.CredentialsCache), nil
	}
	return aws.NewCredentialsCache(stscreds.NewAssumeRoleProvider(sts.NewFromConfig(cfg), login.RoleARN, func(o *stscreds.AssumeRoleOptions) {
		o.RoleSessionName = awsSessionName
		o.CredentialSources = cfg.Credentials.(*aws.CredentialsCache).ProviderSources()
	})), nil
}

// awsChain adds rotation of the shared files to the SDK, which renews credentials that expire but reads the files once.
// The chain is resolved anew after it has failed, or has given keys without an expiry. Once a source has worked, no other
// replaces it: a half-written file must not make the sidecar act with the machine's role.
type awsChain struct {
	login AWSLogin

	mu          sync.Mutex
	credentials *aws.CredentialsCache
	stale       bool
	hasWorked   bool
}

func (c *awsChain) current() *aws.CredentialsCache {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.stale {
		return c.credentials
	}
	c.stale = false
	fresh, err := resolveAWSChain(c.login)
	if err == nil && (!c.hasWorked || slices.Equal(fresh.ProviderSources(), c.credentials.ProviderSources())) {
		c.credentials = fresh
	}
	return c.credentials
}

func (c *awsChain) auth(ctx context.Context) (msk.Auth, error) {
	keys, err := c.current().Retrieve(ctx)
	if err != nil && ctx.Err() != nil { // the SDK goes on, and the next connection may find its result
		return msk.Auth{}, errors.New("the source of AWS credentials has not responded in time")
	}
	c.mu.Lock()
	c.stale, c.hasWorked = err != nil || !keys.CanExpire, c.hasWorked || err == nil
	c.mu.Unlock()
	if errors.As(err, new(*processcreds.ProviderError)) { // its text may repeat the program's output
		return msk.Auth{}, errors.New("the AWS profile's credential_process failed, or did not print credentials as JSON; run it by hand")
	}
	if err != nil {
		return msk.Auth{}, fmt.Errorf("getting AWS credentials from the environment, the shared files or a role: %w", err)
	}
	return msk.Auth{AccessKey: keys.AccessKeyID, SecretKey: keys.SecretAccessKey, SessionToken: keys.SessionToken}, nil
}
