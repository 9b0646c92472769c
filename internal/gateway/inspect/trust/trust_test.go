package trust

import (
	"bytes"
	"encoding/pem"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/egressd/egressd/internal/gateway/inspect"
)

// newRoot returns a file that holds a new root with its key, and the root alone.
func newRoot(t *testing.T) (file string, root []byte) {
	file = filepath.Join(t.TempDir(), "root.pem")
	authority, err := inspect.OpenAuthority(file)
	if err != nil {
		t.Fatal(err)
	}
	return file, authority.Root()
}

func setUp(t *testing.T, g Guard, home string, environ ...string) Setup {
	setup, err := g.Setup(Caller{Environ: environ, Home: home, ReadFile: os.ReadFile})
	if err != nil {
		t.Fatal(err)
	}
	return setup
}

func TestTheCallersSettingsKeepTheirRoots(t *testing.T) {
	_, guard := newRoot(t)
	for name, setting := range map[string]string{
		".npmrc": "\ufeffcafile=FILE\r\n", ".gitconfig": "[http]\n\tsslcainfo = FILE \n",
		".pip/pip.conf": "[global]\ncert: FILE", ".cargo/config.toml": "[http]\ncainfo = \"FILE\"\n",
	} {
		home := t.TempDir()
		file, own := newRoot(t)
		_ = os.MkdirAll(filepath.Dir(filepath.Join(home, name)), 0o755)
		_ = os.WriteFile(filepath.Join(home, name), bytes.Replace([]byte(setting), []byte("FILE"), []byte(file), 1), 0o644)
		bundle := setUp(t, Guard{Root: guard}, home).Files[sandboxFolder+"/"+bundleFile]
		if !bytes.Contains(bundle, own) || !bytes.Contains(bundle, guard) || bytes.Contains(bundle, []byte("PRIVATE KEY")) {
			t.Errorf("with %s, the bundle lacks a root or holds a key", name)
		}
	}
}

func TestTheCallersJavaStoreKeepsItsRoots(t *testing.T) {
	_, guard := newRoot(t)
	_, own := newRoot(t)
	for _, kind := range []string{"JKS", "PKCS12"} {
		store := filepath.Join(t.TempDir(), "store")
		keytool := exec.Command("keytool", "-importcert", "-noprompt", "-storetype", kind, "-keystore", store, "-storepass", "secret")
		block, _ := pem.Decode(own)
		keytool.Stdin = bytes.NewReader(block.Bytes)
		if output, err := keytool.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, output)
		}
		setup := setUp(t, Guard{Root: guard}, "", javaOptions+"="+javaStoreOption+store+" "+javaPasswordOption+"secret")
		if !bytes.Contains(setup.Files[sandboxFolder+"/"+javaFile], block.Bytes) {
			t.Errorf("the root in a %s store is lost", kind)
		}
	}
}

func TestTheCallersVariablesAreKept(t *testing.T) {
	_, guard := newRoot(t)
	g := Guard{Root: guard, GitHubOverHTTPS: true, Placeholders: map[string]string{"TOKEN": "placeholder", "UNUSABLE": ""}}
	environ := setUp(t, g, "", "TOKEN=real", "UNUSABLE=real", "GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=a.b", javaOptions+"=-Xmx1g").Environ
	for _, want := range []string{
		"TOKEN=placeholder", "GIT_CONFIG_COUNT=2", "GIT_CONFIG_KEY_0=a.b", "GIT_CONFIG_KEY_1=include.path",
		javaOptions + "=-Xmx1g " + javaStoreOption + sandboxFolder + "/" + javaFile,
	} {
		if !slices.Contains(environ, want) {
			t.Errorf("%s is not in %q", want, environ)
		}
	}
	if slices.Contains(environ, "TOKEN=real") || slices.Contains(environ, "UNUSABLE=real") {
		t.Errorf("a real value is in %q", environ)
	}
	if untouched := setUp(t, Guard{}, "", "A=b"); !slices.Equal(untouched.Environ, []string{"A=b"}) || untouched.Files != nil {
		t.Errorf("with no inspection, got %v", untouched)
	}
}
