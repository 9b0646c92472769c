package container

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

const podmanStore = "/var/lib/containers/storage"

var engines = []struct {
	name    string
	inspect func(ctx context.Context, nameOrID string) (details, error)
}{
	{"docker", inspectDocker},
	{"podman", inspectPodman},
}

// details is the part of `container inspect` that both engines spell alike.
type details struct {
	ID         string
	Name       string
	State      struct{ PID int }
	HostConfig struct {
		NetworkMode   string
		ExtraHosts    []string
		RestartPolicy struct{ Name string }
	}
	NetworkSettings struct{ Networks map[string]endpoint }
}

// endpoint is a container's place on one network.
type endpoint struct {
	IPAddress, GlobalIPv6Address, Gateway netip.Addr
	Aliases, DNSNames                     []string
	// Links are "name:alias" pairs, private to this container.
	Links []string
}

func (d details) name() string { return strings.TrimPrefix(d.Name, "/") }

// dockerClient keeps no connection, so that an idle daemon holds nothing of the engine's.
var dockerClient = http.Client{Transport: &http.Transport{
	DisableKeepAlives: true,
	DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		socket, ok := strings.CutPrefix(os.Getenv("DOCKER_HOST"), "unix://")
		if !ok {
			socket = "/run/docker.sock"
		}
		return new(net.Dialer).DialContext(ctx, "unix", socket)
	},
}}

var errNotFound = errors.New("no such container")

// askDocker reads the engine's API, since its command line takes too long to start for every lookup.
func askDocker(ctx context.Context, path string, answer any) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://docker"+path, nil)
	if err != nil {
		return err
	}
	response, err := dockerClient.Do(request)
	if err != nil {
		return errors.Unwrap(err) // less the made-up URL
	}
	defer func() { _ = response.Body.Close() }()
	switch response.StatusCode {
	case http.StatusOK:
		return json.NewDecoder(response.Body).Decode(answer)
	case http.StatusNotFound:
		return errNotFound
	}
	return fmt.Errorf("the engine answered %s", response.Status)
}

func inspectDocker(ctx context.Context, nameOrID string) (details, error) {
	var d details
	err := askDocker(ctx, "/containers/"+url.PathEscape(nameOrID)+"/json", &d)
	return d, err
}

// inspectPodman runs the command, since Podman usually has no service to ask.
func inspectPodman(ctx context.Context, nameOrID string) (details, error) {
	output, err := exec.CommandContext(ctx, "podman", "container", "inspect", "--", nameOrID).Output()
	if failed, ok := errors.AsType[*exec.ExitError](err); ok && len(failed.Stderr) > 0 {
		return details{}, errors.New(strings.TrimPrefix(strings.TrimSpace(string(failed.Stderr)), "Error: "))
	}
	var found [1]details
	if err == nil {
		err = json.Unmarshal(output, &found)
	}
	return found[0], err
}

// nameOf falls back to the short id, which both engines take as a name.
func nameOf(ctx context.Context, p place) string {
	if p.isPodman() {
		return cmp.Or(storedName(p.id), shortID(p.id))
	}
	d, _ := inspectDocker(ctx, p.id)
	return cmp.Or(d.name(), shortID(p.id))
}

// storedName reads Podman's index of containers. The command would need to write there, which the service may not.
func storedName(id string) string {
	indexes, _ := filepath.Glob(podmanStore + "/*-containers/*containers.json")
	for _, index := range indexes {
		var containers []struct {
			ID    string
			Names []string
		}
		text, _ := os.ReadFile(index)
		_ = json.Unmarshal(text, &containers)
		for _, c := range containers {
			if c.ID == id && len(c.Names) > 0 {
				return c.Names[0]
			}
		}
	}
	return ""
}
