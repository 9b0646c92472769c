// Package trust makes a guard's clients accept its certificates and hold its placeholders. It
// returns variables and files, and writes nothing itself.
package trust

import (
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"software.sslmate.com/src/go-pkcs12"

	"github.com/egressd/egressd/policy"
)

// sandboxFolder is where a sandbox sees the files.
const sandboxFolder = "/run/egressd-trust"

// The files in a folder of trust.
const (
	bundleFile = "bundle.pem" // every root
	extraFile  = "extra.pem"  // the roots that the machine's store lacks
	javaFile   = "java.p12"
	gitFile    = "gitconfig"
)

// Most programs take the file in their variable as their only roots. The others add it to their own.
var (
	bundleVariables = []string{
		"SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "REQUESTS_CA_BUNDLE", "PIP_CERT", "npm_config_cafile",
		"NPM_CONFIG_CAFILE", "CARGO_HTTP_CAINFO", "AWS_CA_BUNDLE", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", "CONDA_SSL_VERIFY",
		"NIX_SSL_CERT_FILE", "CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE",
	}
	extraVariables = []string{"NODE_EXTRA_CA_CERTS", "DENO_CERT", "CODEX_CA_CERTIFICATE"}
)

// Guard is what the clients of one guard must be told. The zero value is a guard that inspects nothing.
type Guard struct {
	// Root is the certificate of the guard's authority, in PEM.
	Root []byte `json:"root"`
	// Placeholders has the value for each secret's variable. It is empty for a secret that could
	// not be read, whose variable is then removed.
	Placeholders map[string]string `json:"placeholders"`
	// SecretFiles has the placeholder for each file that holds a real value. A sandbox sees that instead.
	SecretFiles map[string]string `json:"secret_files"`
	// GitHubOverHTTPS has git reach GitHub's ssh remotes over HTTPS.
	GitHubOverHTTPS bool `json:"github_over_https"`
	// Services are those at which only an approved account passes.
	Services []policy.Service `json:"services,omitempty"`
	// Conceal, if set, replaces the real values in the caller's other variables.
	Conceal func(string) string `json:"-"`
}

// Caller is the user for whom a sandbox is made.
type Caller struct {
	Environ []string
	Home    string
	// ReadFile must read with the caller's rights, as the caller chooses the paths.
	ReadFile func(path string) ([]byte, error)
}

// Setup is variables, as NAME=value, and the files that they name, by absolute path.
type Setup struct {
	Environ []string
	Files   map[string][]byte
}

// Setup returns the whole environment of a sandboxed command, and the files to show it. The command
// trusts the guard as well as every root that the caller's programs did.
func (g Guard) Setup(caller Caller) (Setup, error) {
	if g.Root == nil {
		return Setup{Environ: caller.Environ}, nil
	}
	env := environment(slices.Clone(caller.Environ))
	for i, variable := range env {
		if name, value, found := strings.Cut(variable, "="); found && g.Conceal != nil {
			env[i] = name + "=" + g.Conceal(value)
		}
	}
	storePath, store := machineStore()
	setup, err := g.setup(sandboxFolder, env, store, caller.roots())
	if err != nil {
		return Setup{}, err
	}
	if storePath != "" { // for programs that are started with no variables
		setup.Files[storePath] = slices.Concat(store, []byte("\n"), g.Root)
	}
	for file, placeholder := range g.SecretFiles {
		if info, err := os.Stat(file); err == nil && info.Mode().IsRegular() {
			setup.Files[file] = []byte(placeholder + "\n")
		}
	}
	maps.Copy(setup.Files, browserPolicies(g.Root))
	return setup, nil
}

// Portable returns the variables for a service or a container that sees the files in folder. It
// trusts the guard and the roots in a PEM bundle, or this machine's if that is nil.
func (g Guard) Portable(folder string, roots []byte) (Setup, error) {
	if g.Root == nil {
		return Setup{}, nil
	}
	if roots == nil {
		_, roots = machineStore()
	}
	return g.setup(folder, nil, roots, nil)
}

// Environ returns the variables of a container that sees the files of Portable in folder, given
// those that it has.
func (g Guard) Environ(folder string, own []string) ([]string, error) {
	if g.Root == nil {
		return own, nil
	}
	setup, err := g.setup(folder, slices.Clone(own), nil, nil)
	return setup.Environ, err
}

func (g Guard) setup(folder string, env environment, store []byte, callers [][]byte) (Setup, error) {
	var all rootSet
	all.add(certificatesIn(store))
	known := len(all.list)
	all.add(callers)
	all.add(certificatesIn(g.Root))
	java, err := pkcs12.Passwordless.EncodeTrustStoreEntries(all.javaEntries(), "")
	if err != nil {
		return Setup{}, fmt.Errorf("make Java's trust store: %w", err)
	}
	files := map[string][]byte{}
	place := func(name string, content []byte) string {
		files[path.Join(folder, name)] = content
		return path.Join(folder, name)
	}
	env.setAll(bundleVariables, place(bundleFile, encodePEM(all.list)))
	env.setAll(extraVariables, place(extraFile, encodePEM(all.list[known:])))
	env.set(javaOptions, strings.TrimSpace(env.get(javaOptions)+" "+javaStoreOption+place(javaFile, java)))
	if g.GitHubOverHTTPS {
		env.includeInGit(place(gitFile, g.gitConfig()))
	}
	for _, name := range slices.Sorted(maps.Keys(g.Placeholders)) {
		env.set(name, g.Placeholders[name])
	}
	return Setup{Environ: env, Files: files}, nil
}

// gitConfig sends GitHub's ssh remotes over HTTPS. If the user's token is a secret, git gets the
// placeholder from no helper but this one, so that it never replaces a stored login.
func (g Guard) gitConfig() []byte {
	config := `[url "https://github.com/"]
	insteadOf = git@github.com:
	insteadOf = ssh://git@github.com/
	insteadOf = ssh://git@github.com:22/
	insteadOf = ssh://git@ssh.github.com:443/
`
	for _, name := range []string{"GH_TOKEN", "GITHUB_TOKEN"} {
		if g.Placeholders[name] != "" {
			return fmt.Appendf([]byte(config), `[credential "https://github.com"]
	helper =
	helper = "!f() { echo username=x-access-token; echo \"password=$%s\"; }; f"
`, name)
		}
	}
	return []byte(config)
}

// environment is a list of NAME=value.
type environment []string

func (e environment) get(name string) string {
	for _, variable := range e {
		if value, found := strings.CutPrefix(variable, name+"="); found {
			return value
		}
	}
	return ""
}

// set removes the variable if value is empty.
func (e *environment) set(name, value string) {
	*e = slices.DeleteFunc(*e, func(variable string) bool { return strings.HasPrefix(variable, name+"=") })
	if value != "" {
		*e = append(*e, name+"="+value)
	}
}

func (e *environment) setAll(names []string, value string) {
	for _, name := range names {
		e.set(name, value)
	}
}

// includeInGit adds a file to the settings that git takes from the environment.
func (e *environment) includeInGit(file string) {
	count, _ := strconv.Atoi(e.get("GIT_CONFIG_COUNT"))
	e.set("GIT_CONFIG_KEY_"+strconv.Itoa(count), "include.path")
	e.set("GIT_CONFIG_VALUE_"+strconv.Itoa(count), file)
	e.set("GIT_CONFIG_COUNT", strconv.Itoa(count+1))
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
