//go:build linux

package node

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/egressd/egressd/internal/kube/resource"
	"github.com/egressd/egressd/policy"
)

// maxSecrets bounds the watches that one pod can cost.
const maxSecrets = 32

// plan is what a pod's guard is to enforce. The zero plan is an empty list.
type plan struct {
	policies []*resource.Policy
	secrets  map[secretID]string
	// missing says why a secret has no value. The rest of the plan is enforced all the same.
	missing error
}

// secretID includes the policy, so that one policy cannot come by the value of another's secret.
type secretID struct{ policy, variable string }

// planFor fails if the pod's policies are not known yet. A Secret that is not known does not hold
// the plan up, or a namespace could put off the cluster's changes by naming ever new ones.
func (v *view) planFor(namespace string, labels map[string]string) (p plan, err error) {
	if p.policies, err = v.selecting(namespace, labels); err != nil {
		return plan{}, err
	}
	p.secrets = map[secretID]string{}
	count := 0
	for _, selected := range p.policies {
		if selected.Err != nil {
			continue
		}
		if count += len(selected.Secrets); count > maxSecrets {
			p.missing = fmt.Errorf("the pod's policies have more than %d secrets, which is the limit", maxSecrets)
			break
		}
		for _, variable := range slices.Sorted(maps.Keys(selected.Secrets)) {
			if value, err := v.secretValue(selected.Secrets[variable]); err != nil {
				p.missing = errors.Join(p.missing, err)
			} else {
				p.secrets[secretID{selected.String(), variable}] = value
			}
		}
	}
	return p, nil
}

func (p plan) equal(other plan) bool {
	return slices.Equal(p.policies, other.policies) && maps.Equal(p.secrets, other.secrets) && fmt.Sprint(p.missing) == fmt.Sprint(other.missing)
}

// layers returns none if any policy is faulty, since the faulty one might hold the deny rules.
// The warnings tell what the cluster's policies overrule.
func (p plan) layers() (layers []policy.Layer, warnings []string, err error) {
	for _, selected := range p.policies {
		layers, err = append(layers, selected.Layer), errors.Join(err, selected.Err)
	}
	var merged *policy.Policy
	if err == nil {
		merged, err = policy.New(layers...)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("everything is refused until this is mended: %w", err)
	}
	return layers, merged.Warnings(), nil
}

func (p plan) secret(s policy.Secret) (string, error) {
	if value, found := p.secrets[secretID{s.Source.File, s.Name}]; found || s.Optional {
		return value, nil
	}
	return "", fmt.Errorf("no Kubernetes Secret gives %s a value", s.Name)
}

// outcome is what became of a plan, for the policies' status.
type outcome struct {
	policies []*resource.Policy
	warnings []string
	err      error
}

func (o outcome) addTo(report resource.Report) {
	for _, p := range o.policies {
		use := report.Policies[p.UID]
		if use.Pods++; use.Pods == 1 || p.Generation < use.Generation {
			use.Generation = p.Generation
		}
		// The greatest text is kept, so that the report does not depend on the order of the pods.
		if o.err != nil {
			use.Problem = max(use.Problem, brief(o.err.Error()))
		}
		if p.Namespace != "" { // a cluster policy's status would name the policies of every namespace
			for _, warning := range o.warnings {
				if strings.Contains(" "+warning, " "+p.String()) {
					use.Overruled = max(use.Overruled, brief(warning))
				}
			}
		}
		report.Policies[p.UID] = use
	}
}

// brief fits a message into an event or a status.
func brief(message string) string {
	return fmt.Sprintf("%.900s", strings.ReplaceAll(message, "\n", "; "))
}
