//go:build linux

package node

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/egressd/egressd/internal/kube/api"
	"github.com/egressd/egressd/internal/kube/resource"
)

// keepUnused is how long a watch outlasts the last pod that needed it.
const keepUnused = time.Minute

// view is what this node knows of the cluster. A watch starts when it is first read, so a node
// follows only the policies and Secrets of the namespaces that have guarded pods on it.
type view struct {
	Options
	ctx     context.Context // ends every watch
	changed func()

	mu       sync.Mutex
	watches  map[api.Query]*watch
	policies map[revision]*parsed
}

type watch struct {
	*api.Mirror
	stop context.CancelFunc
	used time.Time
}

// revision is one generation of one policy.
type revision struct {
	uid        string
	generation int64
}

type parsed struct {
	*resource.Policy
	used time.Time
}

func (v *view) mirror(q api.Query) *api.Mirror {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.watches[q] == nil {
		ctx, stop := context.WithCancel(v.ctx)
		v.watches[q] = &watch{Mirror: v.Client.Watch(ctx, q, copyOf(q), v.changed), stop: stop}
	}
	v.watches[q].used = time.Now()
	return v.watches[q].Mirror
}

// copyOf is a mirror's file. Like the pins that it goes with, it is in memory and lasts until the next boot.
func copyOf(q api.Query) string {
	if q.Resource == api.Jobs {
		return "" // only the API server itself can say that guards are to be lifted
	}
	return filepath.Join(stateFolder, fmt.Sprintf("%s-%.8x.json", q.Resource.Resource, sha256.Sum256(fmt.Append(nil, q))))
}

func (v *view) parse(object api.Object) *resource.Policy {
	v.mu.Lock()
	defer v.mu.Unlock()
	key := revision{object.UID, object.Generation}
	if v.policies[key] == nil {
		v.policies[key] = &parsed{Policy: v.Cluster.Parse(object)}
	}
	v.policies[key].used = time.Now()
	return v.policies[key].Policy
}

func (v *view) forgetUnused() {
	v.mu.Lock()
	defer v.mu.Unlock()
	for q, w := range v.watches {
		if time.Since(w.used) > keepUnused {
			w.stop()
			delete(v.watches, q)
		}
	}
	for key, p := range v.policies {
		if time.Since(p.used) > keepUnused {
			delete(v.policies, key)
		}
	}
}

// removeUnwatchedCopies also removes those that an earlier daemon left. Nothing keeps them current, so
// a later watch could start from rules that have been withdrawn.
func (v *view) removeUnwatchedCopies(folder string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	watched := map[string]bool{}
	for q := range v.watches {
		watched[filepath.Base(copyOf(q))] = true
	}
	copies, _ := filepath.Glob(filepath.Join(folder, "*.json"))
	for _, file := range copies {
		if !watched[filepath.Base(file)] {
			os.Remove(file)
		}
	}
}

func (v *view) guardedNamespaces() *api.Mirror {
	return v.mirror(api.Query{Resource: api.Namespaces, Labels: resource.GuardLabel + "=on", MetadataOnly: true})
}

func (v *view) pods() *api.Mirror {
	return v.mirror(api.Query{Resource: api.Pods, Fields: "spec.nodeName=" + v.Node, MetadataOnly: true})
}

func (v *view) clusterPolicies() *api.Mirror {
	return v.mirror(api.Query{Resource: api.ClusterPolicies})
}

// one follows a single object, which is zero while it does not exist.
func (v *view) one(kind api.Resource, namespace, name string) (api.Object, error) {
	return v.mirror(api.Query{Resource: kind, Namespace: namespace, Fields: "metadata.name=" + name}).Find(named(name))
}

func named(name string) func(api.Object) bool {
	return func(o api.Object) bool { return o.Name == name }
}

// isKnown reports whether the watches that every node needs have answered.
func (v *view) isKnown() bool {
	known := true
	for _, mirror := range []*api.Mirror{v.guardedNamespaces(), v.pods(), v.clusterPolicies()} {
		_, err := mirror.Find(named(""))
		known = known && err == nil
	}
	return known
}

// isLabelled reports whether a namespace asks for guards. egressd's own never does.
func (v *view) isLabelled(namespace string) bool {
	found, _ := v.guardedNamespaces().Find(named(namespace))
	return found.Name != "" && namespace != v.Namespace
}

// selecting returns the policies of a pod, the cluster's last. It fails unless all of them are known,
// because a namespace's policy alone would be wider than the two together.
func (v *view) selecting(namespace string, podLabels map[string]string) ([]*resource.Policy, error) {
	own, ownErr := v.mirror(api.Query{Resource: api.Policies, Namespace: namespace}).List()
	cluster, clusterErr := v.clusterPolicies().List()
	home, err := v.guardedNamespaces().Find(named(namespace))
	if err == nil && home.Name == "" { // the label is too new to have arrived, or has been taken off
		home, err = v.one(api.Namespaces, "", namespace)
	}
	if err := errors.Join(ownErr, clusterErr, err); err != nil {
		return nil, err
	}
	if home.Name == "" {
		return nil, fmt.Errorf("the namespace %s does not exist", namespace)
	}
	var selected []*resource.Policy
	for _, object := range append(own, cluster...) {
		if p := v.parse(object); p.Selects(home.Labels, podLabels) {
			selected = append(selected, p)
		}
	}
	return selected, nil
}

func (v *view) secretValue(key resource.SecretKey) (string, error) {
	secret, err := v.one(api.Secrets, key.Namespace, key.Name)
	if err != nil {
		return "", fmt.Errorf("cannot read the Secret %s/%s: %w", key.Namespace, key.Name, err)
	}
	if len(secret.Data[key.Key]) == 0 {
		return "", fmt.Errorf("there is no Secret %s/%s with a value for the key %q", key.Namespace, key.Name, key.Key)
	}
	return string(secret.Data[key.Key]), nil
}
