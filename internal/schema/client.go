package schema

import (
	"context"
	"crypto/tls"
	"encoding/hex"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/sr"
	"golang.org/x/time/rate"
)

const (
	requestTimeout    = 10 * time.Second
	requestsPerSecond = 50
	requestBurst      = 200
	maxResponseBytes  = 8 << 20
	// manySubjects is a list so long that the registry may have cut it short.
	manySubjects = 100
)

// client asks a registry. Only the registry's own word that something does not exist is a verdict:
// any other failure, such as a refused password or a proxy's 404, is an outage.
type client struct {
	api   *sr.Client
	pacer *rate.Limiter
	tls   func() *tls.Config
}

func newClient(options *Options) (*client, error) {
	c := &client{pacer: rate.NewLimiter(requestsPerSecond, requestBurst), tls: options.TLS}
	noRedirect := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	var err error
	c.api, err = sr.NewClient(sr.URLs(options.URL), sr.UserAgent("weir"), sr.PreReq(options.Authorize),
		sr.HTTPClient(&http.Client{Transport: c, CheckRedirect: noRedirect}))
	return c, err
}

// RoundTrip paces and bounds a request. Requests are rare, so each has a connection of its own, with the certificates as they are now.
func (c *client) RoundTrip(request *http.Request) (*http.Response, error) {
	if err := c.pacer.Wait(request.Context()); err != nil {
		return nil, err
	}
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true, TLSClientConfig: c.tls()}
	ctx, cancel := context.WithTimeout(request.Context(), requestTimeout)
	time.AfterFunc(requestTimeout, cancel) // the body is read after this returns
	response, err := transport.RoundTrip(request.WithContext(ctx))
	if err == nil {
		response.Body = http.MaxBytesReader(nil, response.Body, maxResponseBytes)
	}
	return response, err
}

// errUnknown is the registry's word that it has no such schema, subject or version.
var errUnknown = errors.New("the registry does not have it")

// unusableError says that a schema is in the registry, and cannot be used.
type unusableError struct{ error }

// sortError turns the library's errors into errUnknown, an unusableError or an outage. None repeats a response's body.
func sortError(err error) error {
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return unusableError{errSchemaTooLarge}
	}
	if failure, is := errors.AsType[*url.Error](err); is {
		return failure.Err
	}
	refusal, is := errors.AsType[*sr.ResponseError](err)
	if !is {
		return err
	}
	const noSubject, noSchema = 40401, 40403 // no version lies between them
	switch status := refusal.StatusCode; {
	case status == http.StatusNotFound && noSubject <= refusal.ErrorCode && refusal.ErrorCode <= noSchema:
		return errUnknown
	case status == http.StatusUnauthorized || status == http.StatusForbidden:
		return statusError{status, "check schema_registry's credentials, and that they may read subjects and schemas"}
	case status < http.StatusInternalServerError && status != http.StatusTooManyRequests:
		return statusError{status, "check schema_registry.url"}
	}
	return statusError{refusal.StatusCode, "see its log"}
}

type statusError struct {
	status int
	remedy string
}

func (e statusError) Error() string {
	return fmt.Sprintf("it responds with status %d; %s", e.status, e.remedy)
}

// ping asks for something that every registry has, and that is short.
func (c *client) ping(ctx context.Context) error {
	_, err := c.api.SupportedTypes(ctx)
	return sortError(err)
}

// withDeleted also finds what was deleted softly, which serializers go on using and consumers can still read.
func withDeleted(ctx context.Context) context.Context { return sr.WithParams(ctx, sr.ShowDeleted) }

func (c *client) bundle(ctx context.Context, id ID) (*bundle, error) {
	root, err := c.schema(ctx, id)
	if err != nil {
		return nil, err
	}
	if root.Schema == "" && root.Type != sr.TypeProtobuf {
		return nil, errors.New("its response has no schema; check schema_registry.url")
	}
	b := &bundle{Type: root.Type, Schema: root.Schema}
	return b, c.addReferences(ctx, b, root.References, map[sr.SchemaReference]bool{})
}

func (c *client) schema(ctx context.Context, id ID) (sr.Schema, error) {
	if !id.isGUID() {
		found, err := c.api.SchemaByID(ctx, int(id.Number))
		return found, sortError(err)
	}
	found, err := c.api.SchemaByGUID(ctx, id.String())
	err = sortError(err)
	// A registry from before GUIDs has no such path, and no such schema either.
	if refusal, is := errors.AsType[statusError](err); is && refusal.status == http.StatusNotFound && c.ping(ctx) == nil {
		err = errUnknown
	}
	return found.Schema, err
}

// addReferences goes depth first.
func (c *client) addReferences(ctx context.Context, b *bundle, references []sr.SchemaReference, added map[sr.SchemaReference]bool) error {
	for _, r := range references {
		if _, met := added[r]; met {
			continue // a cycle is for the compiler to judge: JSON Schema allows it
		}
		if len(added) == maxReferences {
			return unusableError{fmt.Errorf("it has more than %d references", maxReferences)}
		}
		if strings.Trim(r.Subject, ".") == "" {
			return unusableError{fmt.Errorf("its reference %.100q has no subject", r.Name)}
		}
		added[r] = true
		found, err := c.api.SchemaByVersion(withDeleted(ctx), r.Subject, r.Version)
		err = sortError(err)
		if errors.Is(err, errUnknown) {
			return unusableError{fmt.Errorf("it refers to version %d of %.100q, which the registry does not have", r.Version, r.Subject)}
		} else if err != nil {
			return err
		}
		if len(found.Schema.Schema) > maxSchemaBytes {
			return unusableError{errSchemaTooLarge}
		}
		if err := c.addReferences(ctx, b, found.References, added); err != nil {
			return err
		}
		b.References = append(b.References, reference{Name: r.Name, Schema: found.Schema.Schema})
		if b.size() > maxBundleBytes {
			return unusableError{errSchemaTooLarge}
		}
	}
	return nil
}

// contextPrefix begins a subject outside the registry's default context, which the URL has chosen.
var contextPrefix = regexp.MustCompile(`^:\.[^:]*:`)

// subjects lists those that a schema is registered under.
func (c *client) subjects(ctx context.Context, id ID) (subjects []string, err error) {
	numbers := []sr.ContextID{{ID: int(id.Number)}}
	if id.isGUID() {
		numbers, err = c.api.SchemaIDsByGUID(ctx, id.String())
		if err != nil {
			return nil, sortError(err)
		}
	}
	for _, number := range numbers {
		versions, err := c.api.SchemaVersionsByID(sr.InContext(withDeleted(ctx), number.Context), number.ID)
		if err != nil {
			return nil, sortError(err)
		}
		for _, v := range versions {
			subjects = append(subjects, contextPrefix.ReplaceAllString(v.Subject, ""))
		}
	}
	return subjects, nil
}

// members returns the IDs of all of a subject's versions.
func (c *client) members(ctx context.Context, subject string) (map[ID]bool, error) {
	ids := map[ID]bool{}
	versions, err := c.api.SubjectVersions(withDeleted(ctx), subject)
	err = sortError(err)
	if err != nil && !errors.Is(err, errUnknown) {
		return nil, err
	}
	for _, version := range versions {
		found, err := c.api.SchemaByVersion(withDeleted(ctx), subject, version)
		err = sortError(err)
		if errors.Is(err, errUnknown) || errors.As(err, new(unusableError)) {
			continue
		} else if err != nil {
			return nil, err
		}
		ids[ID{Number: uint32(found.ID)}] = true
		if guid, _ := hex.DecodeString(strings.ReplaceAll(found.GUID, "-", "")); len(guid) == len(ID{}.GUID) {
			ids[ID{GUID: [16]byte(guid)}] = true
		}
	}
	return ids, nil
}
