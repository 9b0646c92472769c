package container

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/egressd/egressd/cgroup"
)

const (
	// siblingLife is about what an engine takes to start a container, so a new sibling is known once it runs.
	siblingLife = 200 * time.Millisecond
	// siblingTimeout is well below a resolver's five seconds: a hung engine must not fail other lookups.
	siblingTimeout = 2 * time.Second
	// siblingRetry is how long the last good names serve after the engine has failed.
	siblingRetry = 5 * time.Second

	// aardvarkDir is where Podman tells its resolver of each network's containers.
	aardvarkDir = "/run/containers/networks/aardvark-dns"
)

// directory maps a lower-case name to its addresses.
type directory map[string][]netip.Addr

// add files each name both bare and below the domain.
func (d directory) add(names []string, domain string, addrs ...netip.Addr) {
	for _, name := range names {
		for _, key := range []string{name, name + "." + domain} {
			key = strings.ToLower(key)
			for _, addr := range addrs {
				if addr.IsValid() && !slices.Contains(d[key], addr) {
					d[key] = append(d[key], addr)
				}
			}
		}
	}
}

// Siblings returns a lookup of the names that the engine's own resolver gives
// to pid's container, or nil if pid is in none. The lookup reads the engine's
// records, never its resolver, which would forward a name that it lacks.
// It is safe for concurrent use, and goes on working after pid has ended.
func Siblings(pid int) func(name string) []netip.Addr {
	g, err := cgroup.Of(pid)
	where := locate(g.Name)
	if err != nil || where.id == "" || where.monitor {
		return nil
	}
	read := func(ctx context.Context) (directory, error) { return dockerSiblings(ctx, where.id) }
	if where.isPodman() {
		read = func(context.Context) (directory, error) { return podmanSiblings(aardvarkDir, podMembers(where)), nil }
	}
	return (&cache{read: read}).lookup
}

type cache struct {
	read func(context.Context) (directory, error)

	mu      sync.Mutex
	names   directory
	expires time.Time
}

func (c *cache) lookup(name string) []netip.Addr {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Now().After(c.expires) {
		ctx, cancel := context.WithTimeout(context.Background(), siblingTimeout)
		defer cancel()
		if names, err := c.read(ctx); err == nil {
			c.names, c.expires = names, time.Now().Add(siblingLife)
		} else {
			c.expires = time.Now().Add(siblingRetry)
		}
	}
	return slices.Clone(c.names[strings.TrimSuffix(strings.ToLower(name), ".")])
}

func dockerSiblings(ctx context.Context, id string) (directory, error) {
	self, err := inspectDocker(ctx, id)
	if owner, shared := strings.CutPrefix(self.HostConfig.NetworkMode, "container:"); shared {
		self, err = inspectDocker(ctx, owner)
	}
	if err != nil {
		return nil, err
	}
	names := directory{}
	for network, own := range self.NetworkSettings.Networks {
		// Docker's own networks have no resolver.
		if network == "bridge" || network == "host" || network == "none" {
			continue
		}
		if err := names.addDockerNetwork(ctx, network); err != nil {
			return nil, err
		}
		for _, link := range own.Links {
			target, alias, _ := strings.Cut(link, ":")
			names.add([]string{path.Base(alias)}, network, names[strings.ToLower(path.Base(target))]...)
		}
	}
	return names, nil
}

func (d directory) addDockerNetwork(ctx context.Context, network string) error {
	var members struct{ Containers map[string]struct{} }
	if err := askDocker(ctx, "/networks/"+network, &members); err != nil {
		return err
	}
	for id := range members.Containers {
		member, err := inspectDocker(ctx, id)
		if errors.Is(err, errNotFound) {
			continue
		}
		if err != nil {
			return err
		}
		e := member.NetworkSettings.Networks[network]
		d.add(slices.Concat([]string{member.name()}, e.Aliases, e.DNSNames), network, e.IPAddress, e.GlobalIPv6Address)
	}
	return nil
}

// podMembers lists a container and the others of its pod: the network is filed under just one of them.
func podMembers(p place) []string {
	ids := []string{p.id}
	if pod, err := cgroup.Resolve(path.Dir(p.group)); err == nil && strings.Contains(path.Base(pod.Name), "libpod_pod_") {
		entries, _ := os.ReadDir(pod.Path)
		for _, entry := range entries {
			ids = append(ids, locate(entry.Name()).id)
		}
	}
	return ids
}

// podmanSiblings reads the networks that hold any of ids. After a network's
// first line, each is "ID IPV4,... IPV6,... NAME,...", and a list may be empty.
func podmanSiblings(dir string, ids []string) directory {
	names := directory{}
	files, _ := os.ReadDir(dir) // absent until a network has a resolver
	for _, file := range files {
		text, _ := os.ReadFile(filepath.Join(dir, file.Name())) // gone with its last container
		var members [][]string
		for line := range strings.SplitSeq(string(text), "\n") {
			if fields := strings.Split(line, " "); len(fields) >= 4 {
				members = append(members, fields)
			}
		}
		if !slices.ContainsFunc(members, func(fields []string) bool { return slices.Contains(ids, fields[0]) }) {
			continue
		}
		for _, fields := range members {
			for address := range strings.SplitSeq(fields[1]+","+fields[2], ",") {
				addr, _ := netip.ParseAddr(address)
				names.add(strings.Split(fields[3], ","), "dns.podman", addr)
			}
		}
	}
	return names
}
