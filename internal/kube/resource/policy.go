// Package resource gives meaning to EgressPolicy and ClusterEgressPolicy: which pods they select,
// the layer of policy that each is, and their status. It does no I/O.
package resource

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/egressd/egressd/internal/config"
	"github.com/egressd/egressd/internal/kube/api"
	"github.com/egressd/egressd/policy"
)

// GuardLabel has a namespace's pods guarded if its value is "on".
const GuardLabel = "egressd.io/guard"

// Cluster is what a policy's meaning depends on besides its own text.
type Cluster struct {
	Domain string // such as cluster.local
	// APIServer is the address and port that pods are given in their environment.
	APIServer string
}

// Policy is an EgressPolicy, or a ClusterEgressPolicy if it has no namespace.
type Policy struct {
	api.Meta
	Layer    policy.Layer
	Secrets  map[string]SecretKey // by variable
	Warnings []string
	// Err says why the policy cannot be used. A selector that could not be read selects everything.
	Err error

	pods, namespaces labels.Selector
}

// SecretKey is where a secret's value is.
type SecretKey struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Key       string `json:"key"`
}

// String names the policy in messages, and is the source of its rules.
func (p *Policy) String() string {
	if p.Namespace == "" {
		return "ClusterEgressPolicy/" + p.Name
	}
	return "EgressPolicy/" + p.Name
}

// Selects reports whether the policy applies to a pod of its namespace, or of any if it has none.
func (p *Policy) Selects(namespaceLabels, podLabels map[string]string) bool {
	return p.namespaces.Matches(labels.Set(namespaceLabels)) && p.pods.Matches(labels.Set(podLabels))
}

// table is a JSON object from which the keys that a policy file lacks are taken.
type table map[string]json.RawMessage

// take removes a key and decodes its value, refusing unknown fields.
func (t table) take(key string, into any) error {
	value := t[key]
	if delete(t, key); len(value) == 0 || string(value) == "null" {
		return nil
	}
	decoder := json.NewDecoder(bytes.NewReader(value))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(into); err != nil {
		return fmt.Errorf("%s: %w", key, err)
	}
	return nil
}

// Parse reads a policy. What is wrong with it is in the result's Err.
func (c Cluster) Parse(object api.Object) *Policy {
	p := &Policy{Meta: object.Meta, pods: labels.Everything(), namespaces: labels.Everything()}
	spec := table{}
	var services []string
	err := table{"spec": object.Spec}.take("spec", &spec)
	err = errors.Join(err, spec.takeSelector("podSelector", &p.pods), spec.take("services", &services), p.takeSecretKeys(spec))
	if p.Namespace == "" {
		err = errors.Join(err, spec.takeSelector("namespaceSelector", &p.namespaces))
	} else if spec["namespaceSelector"] != nil || spec["managed_only"] != nil {
		err = errors.Join(err, errors.New("namespaceSelector and managed_only count only in a ClusterEgressPolicy"))
	}
	if string(spec["mode"]) == "false" {
		err = errors.Join(err, errors.New(`mode: write "off" in quotes, as YAML reads it as false otherwise`))
	}
	if err != nil {
		p.Err = fmt.Errorf("%s: %w", p, err)
		return p
	}
	text, _ := json.Marshal(spec) // it was read from JSON
	if p.Layer, p.Warnings, p.Err = config.Parse(p.String(), text, p.Namespace == ""); p.Err != nil {
		return p
	}
	for _, service := range services {
		if err := c.exemptService(p, service); err != nil {
			p.Err = errors.Join(p.Err, fmt.Errorf("%s: services: %.80q: %w", p, service, err))
		}
	}
	if mode := p.Layer.Mode; mode != nil && mode.Value == policy.ModeWatch {
		p.Err = errors.Join(p.Err, fmt.Errorf("%s: mode watch needs a person to ask, and a node has none: use audit", p))
	}
	return p
}

func (t table) takeSelector(key string, into *labels.Selector) error {
	var written metav1.LabelSelector
	if err := t.take(key, &written); err != nil {
		return err
	}
	selector, err := metav1.LabelSelectorAsSelector(&written)
	if err != nil {
		return fmt.Errorf("%s: %w", key, err)
	}
	*into = selector
	return nil
}

// takeSecretKeys leaves each secret with only what a policy file would say of it.
func (p *Policy) takeSecretKeys(spec table) (err error) {
	var secrets map[string]table
	if err := spec.take("secrets", &secrets); err != nil || secrets == nil {
		return err
	}
	p.Secrets = map[string]SecretKey{}
	for _, variable := range slices.Sorted(maps.Keys(secrets)) {
		if p.Secrets[variable], err = p.takeSecretKey(secrets[variable]); err != nil {
			return fmt.Errorf("secrets.%.80s: %w", variable, err)
		}
	}
	spec["secrets"], err = json.Marshal(secrets)
	return err
}

func (p *Policy) takeSecretKey(secret table) (key SecretKey, err error) {
	err = secret.take("secretKeyRef", &key)
	key.Namespace = cmp.Or(key.Namespace, p.Namespace)
	switch {
	case err != nil:
	case secret["file"] != nil:
		err = errors.New("a resource cannot name a file of the node: use secretKeyRef")
	case !isSubdomain(key.Name) || key.Key == "":
		err = errors.New("it needs secretKeyRef, with the name and the key of a Secret")
	case !isLabel(key.Namespace):
		err = errors.New("secretKeyRef needs the Secret's namespace")
	case p.Namespace != "" && key.Namespace != p.Namespace:
		err = errors.New("an EgressPolicy can use only the Secrets of its own namespace")
	}
	return key, err
}
