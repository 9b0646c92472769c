// The backstop: every packet that leaves a socket of the cgroup passes here.
#pragma once

#include "datagram.h"

#define ROUTER_SOLICITATION 133
#define NEIGHBOUR_ADVERTISEMENT 136

// A network namespace that was made inside the cgroup has its kernel sockets there too. They have
// no state, and IPv6 needs their neighbour discovery and MLD (which has a hop-by-hop header).
static __always_inline bool is_kernel_discovery(struct __sk_buff *skb, const struct bpf_sock *sk)
{
	struct {
		struct ipv6hdr ip;
		__u8 type;
	} packet;

	if (sk->type != SOCK_RAW || sk->protocol != IPPROTO_ICMPV6 ||
	    bpf_skb_load_bytes(skb, 0, &packet, sizeof(packet.ip) + 1))
		return false;
	if (packet.ip.nexthdr == IPPROTO_HOPOPTS)
		return packet.ip.hop_limit == 1;
	return packet.type >= ROUTER_SOLICITATION && packet.type <= NEIGHBOUR_ADVERTISEMENT;
}

static __always_inline bool is_admitted(struct __sk_buff *skb, const struct socket_state *state)
{
	return state->phase == PHASE_ADMITTED && is_current(state) && !has_options(skb) &&
	       (!state->needs_loopback || is_on_loopback(skb, state));
}

static __always_inline int judge_packet(struct __sk_buff *skb, struct bpf_sock *sk,
                                        struct socket_state *state)
{
	if (!state && is_kernel_discovery(skb, sk))
		return PASS;
	if (!state)
		state = bpf_sk_storage_get(&sockets, sk, NULL, BPF_SK_STORAGE_GET_F_CREATE);
	if (sk->type != SOCK_STREAM || sk->protocol != IPPROTO_TCP)
		return judge_datagram(skb, state, sk->type);
	if (sk->state == BPF_TCP_LISTEN) // a SYN-ACK, for a SYN that ingress let in
		return has_options(skb) ? REFUSE : PASS;
	struct ends ends = {};

	read_ends(sk, &ends);
	return judge_stream(skb, state, &ends);
}

SEC("cgroup_skb/egress")
int egress(struct __sk_buff *skb)
{
	struct bpf_sock *sk = skb->sk;

	if (!sk)
		return REFUSE;
	struct socket_state *state = bpf_sk_storage_get(&sockets, sk, NULL, 0);

	if (state && is_admitted(skb, state))
		return PASS;
	sk = bpf_sk_fullsock(sk);
	return sk ? low_bit(judge_packet(skb, sk, state)) : REFUSE;
}
