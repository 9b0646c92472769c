package inspect

import (
	"crypto/sha256"
	"math/rand/v2"
	"regexp"
	"strings"
)

// tokenPrefix finds the public start of a token, by which clients tell its kind: "ghp_",
// "github_pat_", "sk-proj-", "sk-ant-api03-", "xoxb-".
var tokenPrefix = regexp.MustCompile(`^(sk-ant-[a-z]+[0-9]+-|sk-(proj|svcacct|admin)-|github_pat_|[a-z]{2,6}[-_])`)

// minTokenBody is the least that follows the prefix of a real token.
const minTokenBody = 20

// keptPrefix is how many of a value's first bytes its placeholder repeats. A few are kept even
// where they are not a known prefix: a stream can then pass them without waiting to see whether
// the rest of the value follows.
func keptPrefix(value string) int {
	prefix := len(tokenPrefix.FindString(value))
	if len(value)-prefix < minTokenBody { // it could be the first word of a password
		prefix = 0
	}
	return max(min(prefix, len(value)/3), min(4, len(value)/8))
}

// placeholder returns a stand-in with the length, prefix and punctuation of value. The rest depends
// on seed alone, so it says nothing of the value and is the same after a restart.
func placeholder(seed, value string) string {
	alphabet := "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"
	kept := keptPrefix(value)
	for _, narrower := range []string{"ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789", "0123456789abcdef"} {
		if strings.Trim(value[kept:], narrower+separators) == "" {
			alphabet = narrower
		}
	}
	// In base64url, "-" and "_" are digits of the value. Only between hexadecimal groups are they shape.
	shape := ".:"
	if len(alphabet) == 16 {
		shape = separators
	}
	random := rand.New(rand.NewChaCha8(sha256.Sum256([]byte(seed))))
	made := []byte(value)
	for i := range made {
		if digit := alphabet[random.IntN(len(alphabet))]; i >= kept && !strings.ContainsRune(shape, rune(made[i])) {
			made[i] = digit
		}
	}
	return string(made)
}

const separators = ".:-"
