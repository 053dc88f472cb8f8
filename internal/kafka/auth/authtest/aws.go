package authtest

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
)

// SecretOf is the secret key that belongs to an access key.
func SecretOf(accessKey string) string { return "secret/+" + accessKey }

// SessionTokenOf is the session token of an access key, or "" unless it is temporary, as those that start with ASIA are.
func SessionTokenOf(accessKey string) string {
	if !strings.HasPrefix(accessKey, "ASIA") {
		return ""
	}
	return "token/+=" + accessKey
}

// VerifyMSK checks the first message of AWS_MSK_IAM as the README of aws-msk-iam-auth describes it: a presigned URL
// for kafka-cluster:Connect, as JSON. The signature comes from the AWS SDK, which shares no code with the signer under test.
func VerifyMSK(payload []byte, host, region string) (accessKey string, err error) {
	var got map[string]string
	if err := json.Unmarshal(payload, &got); err != nil {
		return "", err
	}
	signed, err := time.Parse("20060102T150405Z", got["x-amz-date"])
	if err != nil || time.Since(signed).Abs() > 5*time.Minute || got["version"] != "2020_10_22" || got["host"] != host || got["user-agent"] == "" {
		return "", errors.New("invalid authentication payload")
	}
	accessKey, _, _ = strings.Cut(got["x-amz-credential"], "/")
	query := url.Values{"Action": {"kafka-cluster:Connect"}, "X-Amz-Expires": {got["x-amz-expires"]}}
	request := &http.Request{Method: http.MethodGet, Header: http.Header{}, URL: &url.URL{Scheme: "https", Host: host, Path: "/", RawQuery: query.Encode()}}
	keys := aws.Credentials{AccessKeyID: accessKey, SecretAccessKey: SecretOf(accessKey), SessionToken: SessionTokenOf(accessKey)}
	presigned, _, err := v4.NewSigner().PresignHTTP(context.Background(), keys, request, fmt.Sprintf("%x", sha256.Sum256(nil)), "kafka-cluster", region, signed)
	if err != nil {
		return "", err
	}
	want, err := url.Parse(presigned)
	if err != nil {
		return "", err
	}
	for name, values := range want.Query() {
		if got[strings.ToLower(name)] != values[0] {
			return "", fmt.Errorf("%s is wrong", name)
		}
	}
	return accessKey, nil
}

// ExpiringKeys is what the credential endpoints of containers and instances respond.
func ExpiringKeys(accessKey string, life time.Duration) string {
	return fmt.Sprintf(`{"Code": "Success", "AccessKeyId": %q, "SecretAccessKey": %q, "Token": %q, "Expiration": %q}`,
		accessKey, SecretOf(accessKey), SessionTokenOf(accessKey), time.Now().Add(life).UTC().Format(time.RFC3339Nano))
}
