package admission

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"reflect"
	"slices"
	"strings"
)

const defaultSeccomp = "RuntimeDefault"

var (
	// safeCapabilities are those of the baseline Pod Security Standard.
	safeCapabilities = []any{
		"AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "MKNOD", "NET_BIND_SERVICE",
		"SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT",
	}
	// safeVolumes are those of the restricted one. The others show the node's files, or have the node
	// connect to a server that the pod names.
	safeVolumes = []string{"configMap", "csi", "downwardAPI", "emptyDir", "ephemeral", "image", "persistentVolumeClaim", "projected", "secret"}
	// gateFields are all that a gate may have. None of them can make it run other code.
	gateFields = []string{
		"name", "image", "imagePullPolicy", "command", "env", "resources", "resizePolicy", "securityContext", "volumeMounts",
		"terminationMessagePath", "terminationMessagePolicy",
	}
)

// Check returns every reason why a guard could not hold a new pod.
func (r Rules) Check(spec Object) error {
	var faults []error
	for _, key := range []string{"hostNetwork", "hostPID", "hostIPC"} {
		if spec[key] == true {
			faults = append(faults, fmt.Errorf("%s shares the node's namespace, which is outside the guard", key))
		}
	}
	if class := spec.text("runtimeClassName"); class != "" && !slices.Contains(r.Runtimes, class) {
		faults = append(faults, fmt.Errorf("the runtime class %q is not among the chart's runtimes: a guard cannot see into sandboxes such as gVisor and Kata", class))
	}
	for _, volume := range spec.objects("volumes") {
		for _, kind := range slices.Sorted(maps.Keys(volume)) {
			if kind != "name" && !slices.Contains(safeVolumes, kind) {
				faults = append(faults, fmt.Errorf("volume %q: %s reaches past the guard; use a PersistentVolumeClaim", volume.text("name"), kind))
			}
		}
	}
	for _, container := range spec.objects("initContainers", "containers") {
		if container.text("name") == GateName {
			faults = append(faults, checkContainer(spec, container, r.checkGate(container)))
		} else {
			faults = append(faults, checkContainer(spec, container, checkLock(spec, container)))
		}
	}
	return errors.Join(faults...)
}

// CheckUpdate judges a change to a pod, which can add ephemeral containers and replace images.
func CheckUpdate(spec, old Object) error {
	var faults []error
	if spec.member("initContainers", GateName).text("image") != old.member("initContainers", GateName).text("image") {
		faults = append(faults, errors.New("the image of "+GateName+" cannot change"))
	}
	for _, container := range addedEphemeral(spec, old) {
		faults = append(faults, checkContainer(spec, container, checkLock(spec, container)))
	}
	return errors.Join(faults...)
}

// checkContainer adds what is wrong with a container to the fault of its lock, if any.
func checkContainer(spec, container Object, lockFault error) error {
	faults := []error{lockFault}
	fault := func(format string, args ...any) { faults = append(faults, fmt.Errorf(format, args...)) }
	security := container.Child("securityContext")
	if security["privileged"] == true {
		fault("a privileged container can leave the guard")
	}
	for _, capability := range security.Child("capabilities").list("add") {
		if !slices.Contains(safeCapabilities, capability) {
			fault("the capability %q could get round the guard", capability)
		}
	}
	if !dropsRawSockets(security.Child("capabilities")) {
		fault("it must drop NET_RAW, which sends packets that the guard does not see")
	}
	if seccompOf(spec, container) != defaultSeccomp {
		fault("its seccomp profile must be %s, which closes socket families that the guard does not see", defaultSeccomp)
	}
	if mount := security.text("procMount"); mount != "" && mount != "Default" {
		fault("procMount must be Default")
	}
	for _, action := range actionsOf(container) {
		if action.Child("httpGet").text("host")+action.Child("tcpSocket").text("host") != "" {
			fault("a probe or hook cannot name a host, since kubelet would call it from outside the guard")
		}
	}
	if err := errors.Join(faults...); err != nil {
		return fmt.Errorf("container %q: %w", container.text("name"), err)
	}
	return nil
}

func actionsOf(container Object) []Object {
	return []Object{
		container.Child("livenessProbe"), container.Child("readinessProbe"), container.Child("startupProbe"),
		container.Child("lifecycle", "postStart"), container.Child("lifecycle", "preStop"),
	}
}

func dropsRawSockets(capabilities Object) bool {
	return slices.ContainsFunc(capabilities.list("drop"), func(name any) bool { return name == "NET_RAW" || name == "ALL" })
}

func seccompOf(spec, container Object) string {
	if own := container.Child("securityContext", "seccompProfile"); own != nil {
		return own.text("type")
	}
	return spec.Child("securityContext", "seccompProfile").text("type")
}

func checkLock(spec, container Object) error {
	if spec.member("volumes", lockVolume).Child("downwardAPI") == nil || container.member("volumeMounts", lockVolume).text("mountPath") != LockPath {
		return errors.New("it lacks egressd's lock; if the pod is older than its namespace's label, create the pod again")
	}
	return nil
}

// checkGate makes sure that the one container with no lock runs egressd's code. Other webhooks may have
// given it credentials, and during an upgrade the one that added it may have had another tag.
func (r Rules) checkGate(gate Object) error {
	intact := repositoryOf(gate.text("image")) == repositoryOf(r.GateImage) && reflect.DeepEqual(gate["command"], gateCommand)
	for field := range gate {
		intact = intact && slices.Contains(gateFields, field)
	}
	for _, mount := range gate.objects("volumeMounts") {
		intact = intact && strings.HasPrefix(path.Clean(mount.text("mountPath")), "/var/run/secrets/")
	}
	if !intact {
		return errors.New("this name is kept for the init container that egressd adds, which nothing may change")
	}
	return nil
}

func repositoryOf(image string) string {
	image, _, _ = strings.Cut(image, "@")
	folder, name := path.Split(image)
	name, _, _ = strings.Cut(name, ":")
	return folder + name
}
