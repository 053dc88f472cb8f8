package auth

import (
	"crypto/pbkdf2"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"strings"
	"testing"
)

func TestSCRAMTakesADoubledClientNonceAndNoOther(t *testing.T) {
	salt := []byte("0123456789abcdef")
	server := &Server{Users: func(string, string) []Credential {
		return []Credential{newCredential(ScramSHA256, "former", salt, Iterations), newCredential(ScramSHA256, "right", salt, Iterations)}
	}}
	for _, c := range []struct {
		password, nonce string // in which SENT stands for the server's
		valid           bool
	}{
		{"right", "SENT", true},
		{"right", "mineSENT", true},
		{"wrong", "mineSENT", false},
		{"right", "otherSENT", false},
		{"right", "mine", false},
		{"right", "minemineEARLIER", false},
	} {
		session := server.NewSession()
		session.mechanism = ScramSHA256
		challenge, _, err := session.scram("n,,n=ann,r=mine")
		if err != nil {
			t.Fatal(err)
		}
		sent, _, _ := strings.Cut(challenge[len("r="):], ",")
		final := "c=biws,r=" + strings.Replace(c.nonce, "SENT", sent, 1)
		transcript := "n=ann,r=mine," + challenge + "," + final
		salted, _ := pbkdf2.Key(sha256.New, c.password, salt, Iterations, sha256.Size)
		proof := mac(sha256.New, salted, "Client Key")
		stored := sha256.Sum256(proof)
		subtle.XORBytes(proof, proof, mac(sha256.New, stored[:], transcript))

		response, user, err := session.scram(final + ",p=" + base64.StdEncoding.EncodeToString(proof))
		want := "v=" + base64.StdEncoding.EncodeToString(mac(sha256.New, mac(sha256.New, salted, "Server Key"), transcript))
		if c.valid != (err == nil) || c.valid && (user != "ann" || response != want) {
			t.Errorf("%+v got %q for %q (%v)", c, response, user, err)
		}
	}
}
