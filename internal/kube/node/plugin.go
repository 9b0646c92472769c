//go:build linux

package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	nri "github.com/containerd/nri/pkg/api"
	"github.com/containerd/nri/pkg/stub"
	"golang.org/x/time/rate"

	"github.com/egressd/egressd/internal/kube/admission"
)

const (
	// answerWithin is less than the 2 s after which the runtime drops a plugin and goes on without it.
	answerWithin = 1200 * time.Millisecond
	redialAfter  = 500 * time.Millisecond
	syncPoll     = 10 * time.Millisecond
)

var errSlow = errors.New("its guard is not ready yet")

// plugin takes the container runtime's calls.
type plugin struct{ *node }

// stayConnected dials the runtime again whenever that restarts or drops the plugin, until ctx ends.
// The first attempt does not wait: a daemon that was slow goes on to open the gate of the pod that it
// was asked about, and that pod's next container fails on its lock unless the plugin is back by then.
func (p plugin) stayConnected(ctx context.Context) {
	dials := rate.NewLimiter(rate.Every(redialAfter), 1)
	for complaint := ""; dials.Wait(ctx) == nil; {
		if err := p.connect(ctx); err != nil && ctx.Err() == nil && err.Error() != complaint {
			complaint = err.Error()
			p.Log.Error().Err(err).Msg("no connection to the container runtime, so guarded pods cannot start: is NRI enabled?")
		}
	}
}

func (p plugin) connect(ctx context.Context) error {
	connected, disconnect := context.WithCancel(ctx)
	defer disconnect()
	// A late index has the plugin see each container as the others have left it.
	connection, err := stub.New(p, stub.WithPluginName("egressd"), stub.WithPluginIdx("90"),
		stub.WithOnClose(disconnect), stub.WithLogger(quiet{}))
	if err != nil {
		return err
	}
	ended := make(chan error, 1)
	go func() { ended <- connection.Run(connected) }() // it hangs if the runtime ends while it registers
	select {
	case err = <-ended:
		return err
	case <-connected.Done():
		return errors.New("the runtime closed the connection")
	}
}

// Synchronize only takes note of what runs: a node's worth of guards would take longer than the runtime waits.
func (p plugin) Synchronize(_ context.Context, sandboxes []*nri.PodSandbox, containers []*nri.Container) ([]*nri.ContainerUpdate, error) {
	byID := map[string]*pod{}
	// The runtime also lists dead sandboxes, with no process. A pod's living one is tracked last.
	slices.SortFunc(sandboxes, func(a, b *nri.PodSandbox) int { return cmp.Compare(a.GetPid(), b.GetPid()) })
	for _, sandbox := range sandboxes {
		byID[sandbox.GetId()] = p.track(sandbox)
	}
	for _, container := range containers {
		if pod := byID[container.GetPodSandboxId()]; pod != nil {
			pod.note(container)
			if container.GetName() != admission.GateName && container.GetState() == nri.ContainerState_CONTAINER_RUNNING && !pod.wanted.Load() {
				pod.ranUnguarded.Store(true)
			}
		}
	}
	p.synchronized.Store(true)
	p.changed.Raise()
	return nil, nil
}

// RunPodSandbox comes when the pod's cgroup and network exist, and nothing of the pod's own runs yet.
// A failure is left for CreateContainer to report, because kubelet tries that again sooner.
func (p plugin) RunPodSandbox(_ context.Context, sandbox *nri.PodSandbox) error {
	if pod := p.track(sandbox); p.wants(pod) {
		if _, err := within(answerWithin, func() (*nri.ContainerAdjustment, error) { return nil, p.sync(pod) }); err != nil {
			p.Log.Warn().Err(err).Str("namespace", pod.Namespace).Str("pod", pod.Name).Msg("the pod has to wait")
		}
	}
	return nil
}

// CreateContainer takes the lock off a container whose pod is guarded. After an error kubelet tries again.
func (p plugin) CreateContainer(_ context.Context, sandbox *nri.PodSandbox, container *nri.Container) (*nri.ContainerAdjustment, []*nri.ContainerUpdate, error) {
	pod := p.track(sandbox)
	pod.note(container)
	switch {
	case !p.wants(pod):
		pod.ranUnguarded.Store(true)
		return nil, nil, nil
	case !pod.admitted.Load():
		return nil, nil, errors.New("egressd holds this container, as its pod did not pass egressd's admission: create the pod again")
	case container.GetName() == admission.GateName && !isLocked(container):
		p.changed.Raise()
		return nil, nil, nil
	}
	adjustment, err := within(answerWithin, func() (*nri.ContainerAdjustment, error) { return p.unlock(pod, container.GetEnv()) })
	if err != nil {
		return nil, nil, fmt.Errorf("egressd holds this container: %w", err)
	}
	return adjustment, nil, nil
}

// RemovePodSandbox hastens the sweep. The guard stays for as long as the cgroup, which a new sandbox may use.
func (p plugin) RemovePodSandbox(context.Context, *nri.PodSandbox) error {
	p.changed.Raise()
	return nil
}

func isLocked(container *nri.Container) bool {
	return slices.ContainsFunc(container.GetMounts(), func(m *nri.Mount) bool { return m.GetDestination() == admission.LockPath })
}

// unlock removes each thing before it adds it, as the runtime would otherwise refuse the second of
// the two daemons that answer during an upgrade.
func (p plugin) unlock(pod *pod, own []string) (*nri.ContainerAdjustment, error) {
	folder, environ, err := p.prepareStart(pod, own)
	if err != nil {
		return nil, err
	}
	adjustment := &nri.ContainerAdjustment{}
	adjustment.RemoveMount(admission.LockPath)
	if folder != "" {
		adjustment.RemoveMount(folder)
		adjustment.AddMount(&nri.Mount{Type: "bind", Source: folder, Destination: folder, Options: []string{"rbind", "rprivate", "ro", "nosuid", "nodev"}})
	}
	for _, variable := range environ {
		if name, value, _ := strings.Cut(variable, "="); !slices.Contains(own, variable) {
			adjustment.RemoveEnv(name)
			adjustment.AddEnv(name, value)
		}
	}
	return adjustment, nil
}

// within calls f until it no longer waits for something, and gives up at the limit. A call that is
// under way then finishes in the background.
func within(limit time.Duration, f func() (*nri.ContainerAdjustment, error)) (*nri.ContainerAdjustment, error) {
	type result struct {
		adjustment *nri.ContainerAdjustment
		err        error
	}
	deadline, last, results := time.After(limit), errSlow, make(chan result, 1)
	for ; ; time.Sleep(syncPoll) {
		go func() {
			adjustment, err := f()
			results <- result{adjustment, err}
		}()
		select {
		case r := <-results:
			if last = r.err; !isPassing(r.err) {
				return r.adjustment, r.err
			}
		case <-deadline:
			return nil, last
		}
	}
}

// quiet drops the NRI library's log, which has a format of its own. What matters comes back as an error.
type quiet struct{}

func (quiet) Debugf(context.Context, string, ...any) {}
func (quiet) Infof(context.Context, string, ...any)  {}
func (quiet) Warnf(context.Context, string, ...any)  {}
func (quiet) Errorf(context.Context, string, ...any) {}
