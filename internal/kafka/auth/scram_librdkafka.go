package auth

import (
	"crypto/hmac"
	"crypto/subtle"
	"encoding/base64"
	"strings"
)

// scramOpening is the first half of a SCRAM exchange, which the library has found well formed.
type scramOpening struct {
	mechanism        string
	first, challenge string
	serverNonce      string // the server's own part
	credentials      []Credential
}

// finishWithDoubledNonce checks the final message of librdkafka before 2.6.1, which puts its own nonce once more before the
// one that the server sent. Kafka 3 takes that and the library does not. The proof still covers the server's fresh nonce,
// so it cannot be replayed. No other deviation is taken.
func (o *scramOpening) finishWithDoubledNonce(final string) (response string, valid bool) {
	const header, encodedHeader = "n,,", "biws" // the only one that librdkafka sends
	firstBare, plain := strings.CutPrefix(o.first, header)
	sentNonce, _, _ := strings.Cut(strings.TrimPrefix(o.challenge, "r="), ",")
	withoutProof := "c=" + encodedHeader + ",r=" + strings.TrimSuffix(sentNonce, o.serverNonce) + sentNonce
	encodedProof, doubled := strings.CutPrefix(final, withoutProof+",p=")
	proof, err := base64.StdEncoding.DecodeString(encodedProof)
	newHash := hashOf(o.mechanism)
	if !plain || !doubled || err != nil || len(proof) != newHash().Size() {
		return "", false
	}
	transcript := firstBare + "," + o.challenge + "," + withoutProof
	for _, c := range o.credentials {
		clientKey := mac(newHash, c.StoredKey, transcript)
		subtle.XORBytes(clientKey, clientKey, proof)
		stored := newHash()
		stored.Write(clientKey)
		if hmac.Equal(stored.Sum(nil), c.StoredKey) {
			return "v=" + base64.StdEncoding.EncodeToString(mac(newHash, c.ServerKey, transcript)), true
		}
	}
	return "", false
}
