package resource

import (
	"errors"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/egressd/egressd/policy"
)

// exemptService opens NAME[.NAMESPACE][:PORT] by its name in the cluster's DNS. The wildcard covers
// the members of a headless Service.
func (c Cluster) exemptService(p *Policy, service string) error {
	host, port, hasPort := strings.Cut(strings.ToLower(strings.TrimSpace(service)), ":")
	for _, suffix := range []string{".", "." + c.Domain, ".svc"} {
		host = strings.TrimSuffix(host, suffix)
	}
	name, namespace, hasNamespace := strings.Cut(host, ".")
	if !hasNamespace {
		namespace = p.Namespace
	}
	switch {
	case isLabel(name) && namespace == "" && !hasNamespace:
		return errors.New("a ClusterEgressPolicy must give the namespace, as in web.tools")
	case !isLabel(name) || !isLabel(namespace):
		return errors.New("write NAME, NAME.NAMESPACE or NAME.NAMESPACE:PORT")
	}
	full := name + "." + namespace + ".svc." + c.Domain
	if hasPort {
		full += ":" + port
	}
	rules := []string{full, "+." + full}
	if name == "kubernetes" && namespace == "default" {
		rules = append(rules, c.APIServer) // its clients look nothing up
	}
	for _, rule := range rules {
		if err := p.Layer.Add(policy.ExemptList, rule, policy.Source{File: p.String()}); err != nil {
			return err
		}
	}
	return nil
}

func isLabel(text string) bool { return len(validation.IsDNS1123Label(text)) == 0 }

func isSubdomain(text string) bool { return len(validation.IsDNS1123Subdomain(text)) == 0 }
