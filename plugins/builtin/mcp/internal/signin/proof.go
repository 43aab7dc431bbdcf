package signin

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"net/http"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"
)

const dpopScheme = "DPoP "

var base64URL = base64.RawURLEncoding

func newProofKey() string {
	key, _ := ecdsa.GenerateKey(elliptic.P256(), rand.Reader) // Neither step fails with this curve and reader.
	raw, _ := key.Bytes()
	return base64URL.EncodeToString(raw)
}

// proving returns a transport that proves, in each request, that we hold the
// key (DPoP, RFC 9449). Without a key, that is a.Next.
func (a *Account) proving(key string) http.RoundTripper {
	if key == "" {
		return a.Next
	}
	return roundTripper(func(r *http.Request) (*http.Response, error) {
		for first := true; ; first = false {
			known, _ := a.nonces.Load(r.URL.Host)
			nonce, _ := known.(string)
			proven, err := withProof(r, key, nonce)
			if err != nil {
				return nil, err
			}
			response, err := a.Next.RoundTrip(proven)
			if err != nil {
				return nil, err
			}
			wanted := response.Header.Get("DPoP-Nonce")
			if wanted == "" || wanted == nonce {
				return response, nil
			}
			a.nonces.Store(r.URL.Host, wanted)
			if !first || response.StatusCode != http.StatusBadRequest && response.StatusCode != http.StatusUnauthorized {
				return response, nil
			}
			_ = response.Body.Close()
		}
	})
}

func withProof(r *http.Request, encodedKey, nonce string) (*http.Request, error) {
	raw, _ := base64URL.DecodeString(encodedKey)
	key, err := ecdsa.ParseRawPrivateKey(elliptic.P256(), raw)
	if err != nil {
		return nil, errors.New("the key of its sign-in is damaged; sign in again")
	}
	claims := jwt.MapClaims{"jti": rand.Text(), "iat": time.Now().Unix(), "htm": r.Method, "htu": r.URL.Scheme + "://" + r.URL.Host + r.URL.EscapedPath()}
	if nonce != "" {
		claims["nonce"] = nonce
	}
	if token, bound := strings.CutPrefix(r.Header.Get("Authorization"), dpopScheme); bound {
		sum := sha256.Sum256([]byte(token))
		claims["ath"] = base64URL.EncodeToString(sum[:])
	}
	point, _ := key.PublicKey.Bytes() // a prefix byte, then x and y
	proof := jwt.NewWithClaims(jwt.SigningMethodES256, claims)
	proof.Header["typ"] = "dpop+jwt"
	proof.Header["jwk"] = map[string]string{"kty": "EC", "crv": "P-256", "x": base64URL.EncodeToString(point[1:33]), "y": base64URL.EncodeToString(point[33:])}
	signed, err := proof.SignedString(key)
	if err != nil {
		return nil, err
	}
	proven, err := rewound(r)
	proven.Header.Set("DPoP", signed)
	return proven, err
}
