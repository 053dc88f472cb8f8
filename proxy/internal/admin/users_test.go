package admin

import (
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/weirmq/weir/config"
	"github.com/weirmq/weir/internal/httpapi"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/internal/store/bolt"
)

func TestUsersHaveTheirOwnRolesUntilTheFileChanges(t *testing.T) {
	t.Parallel()
	const reportToken = "report:0123456789abcdef"
	access := config.AdminAccess{UsersFile: tokenFile(t, "\ufeff# on call\r\n first : Operator : "+operatorToken+"\r\n\r\nsecond:reader:"+readToken+"\nledger:reporter:"+reportToken)}
	s, records := newTestServer(t, access)
	s.HandleFailures(nil)
	formats, err := bolt.Open(t.TempDir(), bolt.Options{})
	must(t, err)
	defer formats.Close()
	s.HandleStoreFormat(formats)
	report := []string{"POST " + failuresPath}
	expectStatus(t, s, append(reads, report...), http.StatusUnauthorized)
	expectStatus(t, s, reads, http.StatusOK, "Authorization: Bearer "+readToken)
	expectStatus(t, s, append(changes, report...), http.StatusForbidden, "Authorization: Bearer "+readToken)
	expectStatus(t, s, append(reads, changes...), http.StatusForbidden, "Authorization: Bearer "+reportToken)
	expectStatus(t, s, report, http.StatusOK, "Authorization: Bearer "+reportToken)

	ask(s, "POST "+httpapi.StoreUpgradePath, "Authorization: Bearer "+operatorToken, httpapi.UserHeader+": second")
	log, err := records.Audit(t.Context(), time.Time{}, 1)
	must(t, err)
	if e := log[0]; e.Action != "upgrade" || e.User != "first" || e.Claimed != "second" || e.Actor != `first, operator at 192.0.2.1, says second (unverified)` {
		t.Errorf("the upgrade to format %d is logged as %+v", store.NewestFormat, e)
	}

	must(t, os.WriteFile(access.UsersFile, nil, 0o600))
	expectStatus(t, s, append(reads, changes...), http.StatusUnauthorized, "Authorization: Bearer "+operatorToken)
}

func TestBadUsersFileIsRefusedWithoutQuotingAToken(t *testing.T) {
	t.Parallel()
	for want, text := range map[string]string{
		"names nobody":               "# nobody",
		"line 2: it is not name":     "\nfirst:" + operatorToken,
		"must be reader":             "first:" + operatorToken + ":operator",
		"the name":                   ":reader:" + operatorToken,
		"at least 16":                "first:reader:short",
		"no comment":                 "first:reader:" + operatorToken + " # note",
		"line 2: an earlier line":    "first:reader:" + operatorToken + "\nsecond:reader:" + operatorToken,
		"token that every reader sh": "first:operator:" + readToken,
	} {
		access := config.AdminAccess{UsersFile: tokenFile(t, text)}
		if strings.Contains(text, readToken) {
			access.ReadTokenFile = tokenFile(t, readToken)
		}
		if err := CheckAccess(access); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "0123456789abcdef") {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}
