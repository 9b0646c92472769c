package container

import (
	"context"
	"encoding/json"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/egressd/egressd/cgroup"
)

const (
	dockerStore = "/var/lib/docker/containers"
	// hostGateway stands for this machine's address in --add-host.
	hostGateway = "host-gateway"
)

// AddedHosts holds the names that --add-host gave the containers of one cgroup. Programs use those with
// no lookup. The zero value is ready.
type AddedHosts struct {
	byContainer sync.Map // of place to directory
}

// All yields each name with its addresses.
func (h *AddedHosts) All(yield func(name string, addrs []netip.Addr) bool) {
	for _, hosts := range h.byContainer.Range {
		for name, addrs := range hosts.(directory) {
			if !yield(name, slices.Clone(addrs)) {
				return
			}
		}
	}
}

// learn asks the engine once about each container.
func (h *AddedHosts) learn(ctx context.Context, where place) {
	if _, known := h.byContainer.Load(where); !known {
		h.byContainer.Store(where, addedHosts(ctx, where))
	}
}

// forgetEnded drops the containers whose cgroups are gone.
func (h *AddedHosts) forgetEnded() {
	for where := range h.byContainer.Range {
		if group, err := cgroup.Resolve(where.(place).group); err == nil && group.ID == 0 {
			h.byContainer.Delete(where)
		}
	}
}

// addedHosts returns the names that --add-host gave a container, with their addresses. It reads the
// engine's record, since the container can write its own hosts file.
func addedHosts(ctx context.Context, where place) directory {
	ctx, cancel := context.WithTimeout(ctx, engineTimeout)
	defer cancel()
	if where.isPodman() {
		d, _ := inspectPodman(ctx, where.id)
		return parseHosts(d.HostConfig.ExtraHosts, d.gateways)
	}
	// Docker's API answers only once the container has started, which is too late for its first connection.
	var d details
	if record, err := os.ReadFile(filepath.Join(dockerStore, where.id, "hostconfig.json")); err != nil || json.Unmarshal(record, &d.HostConfig) != nil {
		d, _ = inspectDocker(ctx, where.id)
	}
	return parseHosts(d.HostConfig.ExtraHosts, func() []netip.Addr { return dockerGateways(ctx) })
}

// parseHosts reads "name:address" entries.
func parseHosts(entries []string, gateways func() []netip.Addr) directory {
	hosts := directory{}
	for _, entry := range entries {
		name, address, _ := strings.Cut(entry, ":")
		name = strings.TrimSuffix(strings.ToLower(name), ".")
		if address == hostGateway {
			hosts[name] = append(hosts[name], gateways()...)
		} else if addr, err := netip.ParseAddr(strings.Trim(address, "[]")); err == nil {
			hosts[name] = append(hosts[name], addr)
		}
	}
	return hosts
}

// dockerGateways returns this machine's addresses on Docker's default bridge, which is what
// host-gateway means on every network.
func dockerGateways(ctx context.Context) (addrs []netip.Addr) {
	var bridge struct {
		IPAM struct {
			Config []struct {
				Subnet  netip.Prefix
				Gateway netip.Addr
			}
		}
	}
	_ = askDocker(ctx, "/networks/bridge", &bridge) // with no answer the name opens nothing
	for _, network := range bridge.IPAM.Config {
		if !network.Gateway.IsValid() { // Docker leaves it out on its first start
			network.Gateway = network.Subnet.Masked().Addr().Next()
		}
		addrs = append(addrs, network.Gateway)
	}
	return addrs
}

func (d details) gateways() (addrs []netip.Addr) {
	for _, network := range d.NetworkSettings.Networks {
		if network.Gateway.IsValid() {
			addrs = append(addrs, network.Gateway)
		}
	}
	return addrs
}
