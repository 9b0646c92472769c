// Package admission prepares the pods of guarded namespaces, and refuses those that a guard cannot hold.
//
// A runtime starts a container even if its NRI plugin is down, slow or killed. So each container is
// given a lock: a mount below /proc, which no runtime can make. Only the node's daemon takes the lock
// out again, through NRI, and only once the pod is guarded. Nothing in a pod's spec can do that.
//
// A locked container fails, which would be the end of a pod that is never restarted. So a pod also gets
// a gate: a first init container, egressd's own and the only one with no lock, that waits for the guard.
package admission

import (
	"slices"
	"strings"
)

// The names that admission adds to a pod.
const (
	GateName   = "egressd-gate"
	LockPath   = "/proc/egressd-has-not-guarded-this-pod"
	lockVolume = "egressd-lock"
)

// The path is absolute, so that no variable or mount that another webhook adds can choose the program.
var gateCommand = []any{"/usr/bin/egressd-kube", "gate"}

// Rules are the administrator's settings for pods.
type Rules struct {
	GateImage, GatePullPolicy string
	// Runtimes are the runtime classes whose containers use the node's own network stack.
	Runtimes []string
}

// Object is decoded JSON. Pods are handled in this form so that fields which egressd does not know survive.
type Object map[string]any

// Child returns the object at a path of keys, or nil.
func (o Object) Child(keys ...string) Object {
	for _, key := range keys {
		o = asObject(o[key])
	}
	return o
}

func asObject(value any) Object {
	object, _ := value.(map[string]any)
	return object
}

// ensure is Child for one key, making the object if it is absent.
func (o Object) ensure(key string) Object {
	if o.Child(key) == nil {
		o[key] = map[string]any{}
	}
	return o.Child(key)
}

func (o Object) text(key string) string {
	text, _ := o[key].(string)
	return text
}

func (o Object) list(key string) []any {
	list, _ := o[key].([]any)
	return list
}

func (o Object) objects(keys ...string) (objects []Object) {
	for _, key := range keys {
		for _, item := range o.list(key) {
			objects = append(objects, asObject(item))
		}
	}
	return objects
}

// without returns a list less its members of that name.
func (o Object) without(key, name string) []any {
	return slices.DeleteFunc(slices.Clone(o.list(key)), func(item any) bool { return asObject(item).text("name") == name })
}

// Prepare adds the gate and the locks to a new pod's spec, and safe defaults where it is silent.
// Preparing a spec again, or a copy of a prepared one, changes nothing.
func (r Rules) Prepare(spec Object) {
	spec["volumes"] = append(spec.without("volumes", lockVolume), map[string]any{"name": lockVolume, "downwardAPI": map[string]any{}})
	spec["initContainers"] = spec.without("initContainers", GateName)
	for _, container := range spec.objects("initContainers", "containers") {
		prepareContainer(spec, container)
	}
	spec["initContainers"] = append([]any{r.gate(spec)}, spec.list("initContainers")...)
}

// PrepareEphemeral does the same for the ephemeral containers that old does not have.
func PrepareEphemeral(spec, old Object) {
	for _, container := range addedEphemeral(spec, old) {
		prepareContainer(spec, container)
	}
}

func addedEphemeral(spec, old Object) []Object {
	return slices.DeleteFunc(spec.objects("ephemeralContainers"), func(container Object) bool {
		return old.member("ephemeralContainers", container.text("name")) != nil
	})
}

// member returns the member of a list that has that name, or nil.
func (o Object) member(key, name string) Object {
	for _, member := range o.objects(key) {
		if member.text("name") == name {
			return member
		}
	}
	return nil
}

func prepareContainer(spec, container Object) {
	lock := map[string]any{"name": lockVolume, "mountPath": LockPath, "readOnly": true}
	container["volumeMounts"] = append(container.without("volumeMounts", lockVolume), lock)
	security := container.ensure("securityContext")
	if capabilities := security.ensure("capabilities"); !dropsRawSockets(capabilities) {
		capabilities["drop"] = append(capabilities.list("drop"), "NET_RAW")
	}
	if seccompOf(spec, container) == "" {
		security["seccompProfile"] = map[string]any{"type": defaultSeccomp}
	}
}

// gate asks for the processor and memory of the first container, so that the pod's quota and its
// class of service stay as they were.
func (r Rules) gate(spec Object) map[string]any {
	resources := map[string]any{}
	if containers := spec.objects("containers"); len(containers) > 0 {
		for _, kind := range []string{"requests", "limits"} {
			for name, amount := range containers[0].Child("resources", kind) {
				if !strings.Contains(name, "/") { // not a device
					Object(resources).ensure(kind)[name] = amount
				}
			}
		}
	}
	return map[string]any{
		"name": GateName, "image": r.GateImage, "imagePullPolicy": r.GatePullPolicy, "command": gateCommand, "resources": resources,
		"securityContext": map[string]any{
			"runAsNonRoot": true, "runAsUser": 65532, "allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true,
			"capabilities": map[string]any{"drop": []any{"ALL"}}, "seccompProfile": map[string]any{"type": defaultSeccomp},
		},
	}
}
