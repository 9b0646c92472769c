//go:build kubernetes

package kubernetes

import (
	"fmt"
	"strings"
	"testing"
)

const secretPolicy = `allow: ["GET|POST https://api.example/"], deny: ["POST https://api.example/admin"],
	secrets: {DEPLOY_TOKEN: {hosts: [api.example], secretKeyRef: {name: deploy, key: token}}}`

func secret(value string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: Secret, metadata: {name: deploy}, stringData: {token: %s}}", value)
}

// grantSecret lets the nodes read that Secret, as the manual says to.
func (ns namespace) grantSecret() {
	ns.kubectl("create", "role", "egressd", "--verb=list,watch", "--resource=secrets", "--resource-name=deploy")
	ns.kubectl("create", "rolebinding", "egressd", "--role=egressd", "--serviceaccount=egressd:egressd-node")
}

// It is not parallel, since it replaces the daemons.
func TestInspectionWithASecretThatThePodNeverSees(t *testing.T) {
	const first, second = "made-up-token-0123456789", "made-up-token-9876543210"
	ns := guarded(t)
	ns.apply(secret(first), policy("list", secretPolicy))
	p := ns.create(pod{})
	ns.await("egresspolicy/list", ".status.conditions[0].message", "cannot read the Secret "+ns.name+"/deploy")
	ns.await("pod/agent", ".status.containerStatuses[0].state", "egressd holds this container")
	ns.grantSecret()
	p.ready()

	// With no -k, curl trusts the guard by its environment alone.
	call := func(path string) string {
		return `curl -fsS -m 60 -H "Authorization: Bearer $DEPLOY_TOKEN" https://api.example/` + path
	}
	p.must(call(ns.name + "/first"))
	if ns.arrivals("api.example", "first Bearer "+first) != 1 {
		t.Error("the server did not get the real value")
	}
	if seen := p.must(`env; cat "$(dirname "$SSL_CERT_FILE")"/*`); strings.Contains(seen, first) || strings.Contains(seen, "PRIVATE KEY") || !strings.Contains(seen, "DEPLOY_TOKEN=") {
		t.Error("the pod sees the value or the authority's key, or has no placeholder")
	}
	p.isRefused("api.example", "-H 'Authorization: Bearer made-up-token-of-a-stranger'")
	p.isRefused("api.example", "-X DELETE")
	ns.awaitEvent("DELETE")

	ns.apply(secret(second))
	eventually(t, "the new value", func() bool {
		p.sh(call(ns.name + "/rotated"))
		return ns.arrivals("api.example", "rotated Bearer "+second) > 0
	})

	stopDaemons(t)()
	p.must(call(ns.name + "/restarted"))
	if ns.arrivals("api.example", "restarted Bearer "+second) != 1 {
		t.Error("the placeholder does not work with a new daemon")
	}
}

func TestOnlyWhoMayReadASecretMaySendIt(t *testing.T) {
	t.Parallel()
	ns := guarded(t)
	ns.kubectl("create", "role", "author", "--verb=create", "--resource=egresspolicies")
	ns.kubectl("create", "rolebinding", "author", "--role=author", "--user=author")
	create := func() string {
		output, _ := ns.try("---\n"+policy("list", secretPolicy), "create", "--as=author", "--filename=-")
		return output
	}
	eventually(t, "the refusal", func() bool { return strings.Contains(create(), "author may not read the Secret") })
	ns.kubectl("create", "rolebinding", "reader", "--clusterrole=edit", "--user=author")
	eventually(t, "the policy", func() bool { return strings.Contains(create(), "created") })
}
