package narrow

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"github.com/egressd/egressd/policy"
	"github.com/egressd/egressd/tests/lab"
)

func TestNpmInstallsAndAuditsButCannotPublish(t *testing.T) {
	s := newScene(t)
	s.env = append(s.env, "npm_config_registry=https://registry.test/", "npm_config_update_notifier=false")
	s.unguarded(`mkdir library app; echo {} >app/package.json; cd library
		echo '{"name":"@acme/library","version":"1.0.0"}' >package.json; npm pack; echo //registry.test/:_authToken=made-up >~/.npmrc`).OK()
	registry := http.NewServeMux()
	registry.Handle("/", acceptsAll)
	registry.HandleFunc("GET /{name}", func(w http.ResponseWriter, _ *http.Request) {
		version := object{"name": "@acme/library", "version": "1.0.0", "dist": object{"tarball": "https://registry.test/files/library.tgz"}}
		_ = json.NewEncoder(w).Encode(object{"name": "@acme/library", "dist-tags": object{"latest": "1.0.0"}, "versions": object{"1.0.0": version}})
	})
	registry.HandleFunc("GET /files/", func(w http.ResponseWriter, r *http.Request) {
		http.ServeFile(w, r, s.folder+"/library/acme-library-1.0.0.tgz")
	})
	s.serve("registry.test", registry)
	origin, err := policy.ParseRule("https://registry.test")
	s.must(err)
	flags := "--policy " + s.Write("registry.toml", `allow = ["`+strings.Join(policy.RegistryRules(origin, "", true), `", "`)+`"]`)

	s.guarded(flags+" --fail-on-deny", "cd app; npm install @acme/library; test -e node_modules/@acme/library").OK()
	if !s.reached("GET registry.test/@acme%2flibrary") || !s.reached("POST registry.test/-/npm/v1/security/") {
		t.Errorf("the encoded name and the audit should arrive: %q", s.requests)
	}
	const publish = "cd library; npm pkg set version=2.0.0; npm publish"
	if s.guarded(flags, publish).Fails().Says("403"); s.reached("PUT ") {
		t.Error("the package was published")
	}
	if s.unguarded("export NODE_EXTRA_CA_CERTS=" + lab.CAFile + "; " + publish).OK(); !s.reached("PUT ") {
		t.Error("the package is not published even without the guard")
	}
}
