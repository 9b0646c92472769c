// Who is at an address of this machine.
#pragma once

#include "maps.h"
#include "packet.h"

enum listener {
	LISTENER_NONE,
	LISTENER_OWN,    // a socket of the guarded cgroup
	LISTENER_SHARED, // the same, for UDP, on a port that others may be bound to as well
	LISTENER_DAEMON, // this guard's
	LISTENER_OTHER_DAEMON,
	LISTENER_OTHER,
};

// WSL2's mirrored networking routes 127.0.0.1 through a device to Windows, which sends back what is
// for a port that Linux has bound, and keeps the rest for its own services.
VERIFIED_ONCE int is_on_mirror(struct __sk_buff *skb, __u64 netns)
{
	struct settings *settings = current_settings();

	return settings && settings->mirror_device && skb->ifindex == settings->mirror_device &&
	       netns == settings->home_netns;
}

static __always_inline bool is_on_lo(const struct __sk_buff *skb)
{
	return skb->ifindex == LOOPBACK_IFINDEX;
}

static __always_inline bool is_on_loopback(struct __sk_buff *skb, const struct socket_state *state)
{
	return is_on_lo(skb) || is_on_mirror(skb, state->netns);
}

VERIFIED_ONCE int is_local_address(__u64 netns, const struct address *addr)
{
	if (!addr)
		return false;
	struct local_key key = {netns, *addr};

	return is_loopback(addr) || bpf_map_lookup_elem(&local_addresses, &key);
}

// With IPV6_FREEBIND any user can send from a stranger's address. Whatever answers, be it only this
// machine's "port unreachable", would then carry the agent's data to that stranger.
// A new namespace's addresses are unknown until the daemon serves it, and only address rules can be
// used before that, so there this applies to loopback alone.
VERIFIED_ONCE int is_borrowed(struct __sk_buff *skb, __u64 netns, const struct address *source)
{
	if (!source || is_ipv4(source) || is_local_address(netns, source))
		return false;
	return is_on_lo(skb) || bpf_map_lookup_elem(&daemon_ports, &netns);
}

// Whether a peer's packet is from a program on this machine. A container sees those come from
// one of the host's addresses.
VERIFIED_ONCE int is_from_this_machine(struct __sk_buff *skb, const struct socket_state *state,
                                       const struct address *peer)
{
	struct settings *settings = current_settings();

	if (is_on_lo(skb))
		return true;
	if (!state || !peer || !settings)
		return false;
	if (is_loopback(peer))
		return is_on_mirror(skb, state->netns);
	return state->netns != settings->home_netns && is_local_address(settings->home_netns, peer);
}

// Whether a packet stays on this machine. The device alone does not tell: transparent proxies have
// other hosts' traffic routed through loopback.
static __always_inline bool stays_here(struct __sk_buff *skb, const struct socket_state *state,
                                       const struct address *to)
{
	return is_on_loopback(skb, state) && is_local_address(state->netns, to);
}

static __always_inline enum listener classify(struct bpf_sock *sk)
{
	struct settings *settings = current_settings();
	struct socket_state *state = bpf_sk_storage_get(&sockets, sk, NULL, 0);

	if (state)
		return sk->type == SOCK_DGRAM && (state->shares_port || sk->bound_dev_if) ? LISTENER_SHARED
		                                                                          : LISTENER_OWN;
	if ((sk->priority & TAG_MASK) != TAG_PREFIX)
		return LISTENER_OTHER;
	return settings && sk->priority == settings->tag ? LISTENER_DAEMON : LISTENER_OTHER_DAEMON;
}

// Whose socket would get a packet. A wildcard listener matches any address at all, so the caller
// must know that the destination is on this machine.
static __always_inline enum listener find_listener(void *ctx, bool tcp, const struct endpoint *from,
                                                   const struct endpoint *to)
{
	struct bpf_sock_tuple tuple = {};
	__u32 size = sizeof(tuple.ipv6);

	if (is_ipv4(&to->addr)) {
		size = sizeof(tuple.ipv4);
		tuple.ipv4.saddr = from->addr.words[3];
		tuple.ipv4.daddr = to->addr.words[3];
		tuple.ipv4.sport = bpf_htons(from->port);
		tuple.ipv4.dport = bpf_htons(to->port);
	} else {
		*(struct address *)tuple.ipv6.saddr = from->addr;
		*(struct address *)tuple.ipv6.daddr = to->addr;
		tuple.ipv6.sport = bpf_htons(from->port);
		tuple.ipv6.dport = bpf_htons(to->port);
	}
	struct bpf_sock *sk = tcp ? bpf_sk_lookup_tcp(ctx, &tuple, size, BPF_F_CURRENT_NETNS, 0)
	                          : bpf_sk_lookup_udp(ctx, &tuple, size, BPF_F_CURRENT_NETNS, 0);
	if (!sk)
		return LISTENER_NONE;
	enum listener listener = classify(sk);

	bpf_sk_release(sk);
	return listener;
}

VERIFIED_ONCE int socket_for(struct __sk_buff *skb, const struct packet *packet, __u32 source_port)
{
	if (!packet)
		return LISTENER_OTHER;
	struct endpoint from = {packet->from.addr, source_port};

	return find_listener(skb, packet->protocol == IPPROTO_TCP, &from, &packet->to);
}

// Whose socket a packet is going to.
static __always_inline int find_recipient(struct __sk_buff *skb, const struct socket_state *state,
                                          const struct packet *packet)
{
	if (!is_on_loopback(skb, state))
		return LISTENER_OTHER;
	int recipient = socket_for(skb, packet, packet->from.port);

	if (recipient != LISTENER_NONE || is_on_lo(skb))
		return recipient;
	// On the mirror, a port at which nobody listens here may be a Windows service's. The source port
	// is left out this time, as a connection in TIME_WAIT hides the listener from the lookup.
	recipient = socket_for(skb, packet, 0);
	return recipient == LISTENER_NONE ? LISTENER_OTHER : recipient;
}
