// Hooks on how a socket is set up.
#pragma once

#include "maps.h"

// Some options send packets where the packet hooks would not see it:
//  - Joining a multicast group has the kernel report the group's address.
//  - A source route turns a TCP socket to its first hop, and it stays turned once the option is cleared.
//  - Before Linux 6.5 no hook sees a SYN-ACK, which follows its listener's routing header.
static __always_inline bool sends_unseen(int level, int name, int length)
{
	bool joins = name == MCAST_JOIN_GROUP || name == MCAST_JOIN_SOURCE_GROUP;

	if (!length) // sshd and others clear the options of every socket
		return false;
	if (level == IPPROTO_IP)
		return joins || name == IP_ADD_MEMBERSHIP || name == IP_ADD_SOURCE_MEMBERSHIP ||
		       name == IP_OPTIONS;
	return level == IPPROTO_IPV6 &&
	       (joins || name == IPV6_ADD_MEMBERSHIP || name == IPV6_RTHDR || name == IPV6_2292PKTOPTIONS);
}

SEC("cgroup/setsockopt")
int setsockopt(struct bpf_sockopt *ctx)
{
	if (sends_unseen(ctx->level, ctx->optname, ctx->optlen))
		return REFUSE;
	ctx->optlen = 0; // has the kernel use the caller's value, not the copy that it cut to a page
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
