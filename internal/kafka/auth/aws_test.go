package auth

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/sasl"

	"github.com/weirmq/weir/internal/kafka/auth/authtest"
)

// TestMain has a proxy refuse every HTTP request that is not for loopback, should the SDK miss a mock's address.
func TestMain(m *testing.M) {
	refuser := httptest.NewServer(http.NotFoundHandler())
	defer refuser.Close()
	for name, value := range map[string]string{"HTTP_PROXY": refuser.URL, "HTTPS_PROXY": refuser.URL, "NO_PROXY": "localhost"} {
		if err := os.Setenv(name, value); err != nil {
			panic(err)
		}
	}
	m.Run()
}

// mskHost is signed, and never dialled.
const mskHost = "b-1.example.kafka.eu-west-1.amazonaws.com"

// mockAWS leaves the SDK none of the machine's settings, and a mock on loopback for its instance metadata and STS.
func mockAWS(t *testing.T) (url string, requests *atomic.Int32) {
	requests = new(atomic.Int32)
	mock := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		switch action := r.FormValue("Action"); {
		case r.URL.Path == "/latest/api/token":
			w.Header().Set("X-Aws-Ec2-Metadata-Token-Ttl-Seconds", "60")
			fmt.Fprint(w, "token")
		case strings.HasSuffix(r.URL.Path, "/security-credentials/"):
			fmt.Fprint(w, "machine")
		case action == "":
			fmt.Fprint(w, authtest.ExpiringKeys("ASIA-"+r.URL.Path[strings.LastIndexByte(r.URL.Path, '/')+1:], time.Hour))
		default:
			_, role, _ := strings.Cut(r.FormValue("RoleArn"), "role/")
			key := "ASIA-" + role + "-" + r.FormValue("RoleSessionName")
			fmt.Fprintf(w, "<%sResponse><%[1]sResult><Credentials><AccessKeyId>%s</AccessKeyId><SecretAccessKey>%s</SecretAccessKey>"+
				"<SessionToken>%s</SessionToken><Expiration>%s</Expiration></Credentials></%[1]sResult></%[1]sResponse>",
				action, key, authtest.SecretOf(key), authtest.SessionTokenOf(key), time.Now().Add(time.Hour).UTC().Format(time.RFC3339))
		}
	}))
	t.Cleanup(mock.Close)
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "")
		}
	}
	t.Setenv("AWS_CONFIG_FILE", os.DevNull)
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", os.DevNull)
	t.Setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", mock.URL)
	t.Setenv("AWS_ENDPOINT_URL_STS", mock.URL) // the chain's own STS client ignores AWS_ENDPOINT_URL
	return mock.URL, requests
}

func newMSK(t *testing.T, login AWSLogin) sasl.Mechanism {
	t.Helper()
	mechanism, err := NewMechanism(Login{Mechanism: AWSMSKIAM, AWS: &login}, nil)
	if err != nil {
		t.Fatal(err)
	}
	return mechanism
}

func checkSigner(t *testing.T, mechanism sasl.Mechanism, want string) {
	t.Helper()
	_, payload, err := mechanism.Authenticate(t.Context(), mskHost+":9098")
	if err != nil {
		t.Fatal(err)
	}
	if got, err := authtest.VerifyMSK(payload, mskHost, "eu-west-1"); got != want {
		t.Errorf("signed by %q (%v), want %s", got, err, want)
	}
	if _, err := authtest.VerifyMSK(payload, mskHost, "us-east-1"); err == nil {
		t.Error("the signature holds in another region")
	}
}

func profile(name, key string) string {
	return fmt.Sprintf("[%s]\naws_access_key_id = %s\naws_secret_access_key = %s\n", name, key, authtest.SecretOf(key))
}

func TestEachSourceOfAWSCredentials(t *testing.T) {
	const roles = "arn:aws:iam::111122223333:role/"
	url, _ := mockAWS(t)
	for want, c := range map[string]struct {
		login AWSLogin
		env   map[string]string
	}{
		"AKIA-env":        {env: map[string]string{"AWS_ACCESS_KEY_ID": "AKIA-env", "AWS_SECRET_ACCESS_KEY": authtest.SecretOf("AKIA-env")}},
		"AKIA-pay":        {AWSLogin{Profile: "pay"}, map[string]string{"AWS_SHARED_CREDENTIALS_FILE": write(t, "", profile("pay", "AKIA-pay"))}},
		"ASIA-task":       {env: map[string]string{"AWS_CONTAINER_CREDENTIALS_FULL_URI": url + "/task"}},
		"ASIA-pod-weir":   {env: map[string]string{"AWS_ROLE_ARN": roles + "pod", "AWS_WEB_IDENTITY_TOKEN_FILE": write(t, "", "jwt")}},
		"ASIA-machine":    {},
		"ASIA-other-weir": {login: AWSLogin{RoleARN: roles + "other"}},
	} {
		t.Run(want, func(t *testing.T) {
			for name, value := range c.env {
				t.Setenv(name, value)
			}
			checkSigner(t, newMSK(t, c.login), want)
		})
	}
}

func TestAWSKeysFollowTheirFileAndNeverFallBackToTheMachine(t *testing.T) {
	_, requests := mockAWS(t)
	file := write(t, "", profile("default", "AKIA-1"))
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", file)
	mechanism := newMSK(t, AWSLogin{})
	checkSigner(t, mechanism, "AKIA-1")
	write(t, file, "")
	checkSigner(t, mechanism, "AKIA-1")
	write(t, file, profile("default", "AKIA-2"))
	checkSigner(t, mechanism, "AKIA-2")
	if requests.Load() > 0 {
		t.Error("the instance metadata service was asked")
	}
}

func TestAWSIsAskedOnlyOnceABrokerWantsIAM(t *testing.T) {
	_, requests := mockAWS(t)
	mechanism := newMSK(t, AWSLogin{})
	server := newServer(t, write(t, "", "a:1"))
	if _, err := authenticate(t, server.NewSession(), Login{Mechanism: Plain, Username: "a", Password: "1"}); err != nil || requests.Load() > 0 {
		t.Fatalf("error %v, and %d requests to AWS", err, requests.Load())
	}
	checkSigner(t, mechanism, "ASIA-machine")
	asked := requests.Load()
	checkSigner(t, mechanism, "ASIA-machine")
	if requests.Load() != asked {
		t.Error("credentials that still hold were fetched again")
	}
}

func TestErrorsOfCredentialLibrariesShowNoSecret(t *testing.T) {
	mockAWS(t)
	t.Setenv("AWS_CONFIG_FILE", write(t, "", "[default]\ncredential_process = echo hunter2\n"))
	_, _, process := newMSK(t, AWSLogin{}).Authenticate(t.Context(), mskHost+":9098")
	_, keytab := NewMechanism(Login{Mechanism: GSSAPI, Kerberos: &KerberosLogin{
		Principal: "weir@TEST", KeytabFile: write(t, "", "\x05\x02\x00\x00\x01\x00hunter2"),
		ConfigFile: write(t, "", "[realms]\nTEST = {\nkdc = 127.0.0.1:1\n}\n"),
	}}, nil)
	for want, err := range map[string]error{"credential_process": process, "keytab is damaged": keytab} {
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v, want %q and no secret", err, want)
		}
	}
}
