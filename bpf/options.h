// Hooks on how a socket is set up.
#pragma once

#include "device.h"

// Joining a multicast group has the kernel report the group's address, in a packet that no hook sees.
static __always_inline bool joins_group(int level, int name)
{
	if (level == IPPROTO_IP && (name == IP_ADD_MEMBERSHIP || name == IP_ADD_SOURCE_MEMBERSHIP))
		return true;
	if (level == IPPROTO_IPV6 && name == IPV6_ADD_MEMBERSHIP)
		return true;
	return (level == IPPROTO_IP || level == IPPROTO_IPV6) &&
	       (name == MCAST_JOIN_GROUP || name == MCAST_JOIN_SOURCE_GROUP);
}

// A source route turns a TCP socket to its first hop, and it stays turned once the option is cleared.
// And before Linux 6.5 no hook sees a SYN-ACK, which follows its listener's routing header.
static __always_inline bool sets_route(int level, int name)
{
	if (level == IPPROTO_IP)
		return name == IP_OPTIONS;
	return level == IPPROTO_IPV6 && (name == IPV6_RTHDR || name == IPV6_2292PKTOPTIONS);
}

// What a hook can put in optlen.
#define REPORT_SUCCESS_AND_DO_NOTHING -1
#define USE_THE_CALLERS_VALUE 0 // and not the kernel's copy, which is cut to a page

SEC("cgroup/setsockopt")
int setsockopt(struct bpf_sockopt *ctx)
{
	// sshd and others clear the options of every socket, with no value.
	if (ctx->optlen && sets_route(ctx->level, ctx->optname))
		return REFUSE;
	if (defer_device(ctx)) {
		ctx->optlen = REPORT_SUCCESS_AND_DO_NOTHING;
		return PASS;
	}
	// Servers that announce themselves by mDNS would not start if they could not join.
	ctx->optlen =
	    joins_group(ctx->level, ctx->optname) ? REPORT_SUCCESS_AND_DO_NOTHING : USE_THE_CALLERS_VALUE;
	return PASS;
}

// Only at bind can this be known: the options can be unset afterwards.
static __always_inline int note_sharing(struct bpf_sock *sk)
{
	struct socket_state *state = bpf_sk_storage_get(&sockets, sk, NULL, 0);
	struct sock_common *common = (struct sock_common *)sk;

	if (state)
		state->shares_port = !can_read_kernel || BPF_CORE_READ_BITFIELD_PROBED(common, skc_reuse) ||
		                     BPF_CORE_READ_BITFIELD_PROBED(common, skc_reuseport);
	return PASS;
}

SEC("cgroup/post_bind4")
int post_bind4(struct bpf_sock *sk)
{
	return note_sharing(sk);
}

SEC("cgroup/post_bind6")
int post_bind6(struct bpf_sock *sk)
{
	return note_sharing(sk);
}
