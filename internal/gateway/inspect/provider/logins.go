package provider

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"strings"

	"github.com/egressd/egressd/policy"
)

// Logins says how the user is signed in to each service. It holds no credential.
type Logins map[policy.Service]Login

// Login is the user's sign-in to one service.
type Login struct {
	// Accounts identifies the user, in the form in which the service says whose a token is.
	Accounts []string `json:"accounts,omitempty"`
	// Projects holds the workspaces and cloud projects that the user has chosen.
	Projects []string `json:"projects,omitempty"`
	// Digests holds the SHA-256 of each key and token that the user's tools had stored.
	Digests []string `json:"digests,omitempty"`
}

func digest(credential string) string {
	sum := sha256.Sum256([]byte(credential))
	return hex.EncodeToString(sum[:])
}

func appendSet(list []string, texts ...string) []string {
	for _, text := range texts {
		if text != "" {
			list = append(list, text)
		}
	}
	return list
}

// claimsOf returns the claims of a JSON Web Token, or nil. It does not check the signature.
func claimsOf(token string) (claims map[string]any) {
	parts := strings.Split(token, ".")
	if len(parts) != 3 {
		return nil
	}
	for i, part := range parts {
		text, err := base64.RawURLEncoding.DecodeString(part)
		if err == nil && i < 2 {
			claims, err = parseObject(string(text))
		}
		if err != nil {
			return nil
		}
	}
	return claims
}

const openAIClaims = "https://api.openai.com/auth"

// chatGPTAccount returns the workspace and the user that a token is for, or "". A token whose
// claims were forged opens no account at all, as OpenAI checks the signature.
func chatGPTAccount(token string) string {
	claims := claimsOf(token)
	workspace := textAt(claims, openAIClaims, "chatgpt_account_id")
	if workspace == "" {
		return ""
	}
	return workspace + "/" + textAt(claims, openAIClaims, "chatgpt_user_id")
}
