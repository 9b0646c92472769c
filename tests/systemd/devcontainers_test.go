//go:build systemd && devcontainers

package systemd

import (
	"os"
	"strings"
	"testing"

	"github.com/egressd/egressd/tests/lab"
)

const workspace = "/home/dev/app"

// withRecipe saves the recipe in a language as file, in a bed that has Docker, Compose and the
// dev container CLI. dev runs a script as a member in the workspace.
func withRecipe(t *testing.T, language, file string, body func(e engine, dev func(string) lab.Result)) {
	inBed(t, func(s *system) {
		e := s.startEngine("docker")
		e.setUp(listedOnly)
		e.addMember()
		// The recipes mount nothing, so the image must hold the programs itself.
		e.sh(`usermod --append --groups docker dev
			tar -C / -chf /tmp/dev.tar etc/passwd etc/group %s $(ldd /usr/bin/curl | grep -o '/[^ ]*')
			tar -C / -rf /tmp/dev.tar usr/bin/curl; mkdir -p /tmp/image/bin /tmp/image/tmp /tmp/image/root
			cp /usr/bin/busybox /tmp/image/bin; for name in $(busybox --list); do [ $name = busybox ] || ln -s busybox /tmp/image/bin/$name; done
			tar -C /tmp/image -rf /tmp/dev.tar bin tmp root
			docker import --change 'CMD ["sleep", "600"]' /tmp/dev.tar dev`, lab.CAFile).OK()
		e.Write(workspace+"/"+file, strings.ReplaceAll(e.blocksOf("docs/recipes.md", language)[0], "IMAGE", "dev"))
		body(e, func(script string) lab.Result {
			return e.login("dev", "PATH=$PATH:/opt/tools/bin; cd "+workspace+"; "+script)
		})
	}, append(withManual, "--mount", os.Getenv("CONTAINER_TOOLS")+":/opt/tools")...)
}

func TestTheComposeRecipe(t *testing.T) {
	withRecipe(t, "yaml", "compose.yaml", func(e engine, dev func(string) lab.Result) {
		dev("docker-compose up --detach").OK()
		e.requireGuarded(func(script string) lab.Result { return dev("docker-compose exec -T agent " + script) })
	})
}

func TestTheDevContainerRecipe(t *testing.T) {
	withRecipe(t, "json", ".devcontainer/devcontainer.json", func(e engine, dev func(string) lab.Result) {
		const up = "devcontainer up --workspace-folder ."
		e.sh("egressd detach --cgroup agent.slice").OK()
		dev(up).Fails().Says("no guard")
		e.sh(`test -z "$(docker ps --all --quiet)"; systemctl start %s`, service).OK()

		dev(up).OK()
		e.requireGuarded(func(script string) lab.Result { return dev("devcontainer exec --workspace-folder . " + script) })
	})
}
