// Hooks on sockets: Unix sockets by who holds them, and the families and options that the guard's
// own hooks cannot see.
#pragma once

#include "processes.h"

#define AF_UNIX 1
#define AF_INET 2
#define AF_INET6 10
#define AF_NETLINK 16
#define AF_PACKET 17

// Asking for a Unix socket of this protocol, which does not exist, fails with an error that tells the
// level. That is how egressd learns that the hooks really refuse.
#define PROOF_PROTOCOL 0x65677264
const volatile bool in_lsm = false;

JUDGE(judge_unix)
{
	struct sock *peer = (struct sock *)call->first;
	void *rules = bpf_map_lookup_elem(&rules_of, &guard->slot);
	struct socket_key key = {};

	// A socket with no name is one end of a pair, and the process was handed the other.
	if (!read_bound_name(&key.name, peer))
		return false;
	bool outside = ancestor_id(cgroup_of_socket(peer), depth) != guard->id;

	if (!rules)
		return outside;
	struct ruling ruling = rule_on_socket(rules, &key, outside);

	if (ruling.outcome == OUTCOME_ALLOWED || in_podman_monitor(guard, depth))
		return false;
	struct local_event *event = ruling.quiet ? NULL : begin_event(guard, ATTEMPT_UNIX_SOCKET);

	if (event) {
		event->outcome = ruling.outcome;
		event->socket = key.name;
		name_holder(&event->holder, peer);
		bpf_ringbuf_submit(event, 0);
	}
	return ruling.outcome != OUTCOME_AUDITED;
}

// Not ECONNREFUSED: on that, a client such as tmux takes the socket for stale and deletes it.
SEC("lsm/unix_stream_connect")
int unix_stream_connect(__u64 *args)
{
	return is_refused(judge_unix, (struct call){.first = args[1]}) ? -EPERM : 0;
}

SEC("lsm/unix_may_send")
int unix_may_send(__u64 *args)
{
	struct sock *own = ((struct socket *)args[0])->sk, *peer = ((struct socket *)args[1])->sk;
	struct unix_sock *sender = own ? bpf_skc_to_unix_sock(own) : NULL;

	// A connected socket was judged when it connected, which also comes here.
	if (sender && sender->peer == peer)
		return 0;
	return is_refused(judge_unix, (struct call){.first = (__u64)peer}) ? -EPERM : 0;
}

// No mode or pause lifts this: what such a socket sends could reach the floor, and for good.
JUDGE(judge_protocol)
{
	return !in_podman_monitor(guard, depth) && refuse_and_report(guard, ATTEMPT_PROTOCOL);
}

JUDGE(judge_remade)
{
	return guard->remade;
}

SEC("lsm/socket_create")
int socket_create(__u64 *args)
{
	int family = args[0], protocol = args[2], for_kernel = args[3];

	if (for_kernel || family == AF_NETLINK)
		return 0;
	if (family == AF_UNIX && protocol == PROOF_PROTOCOL)
		return in_lsm ? -ENAVAIL : -EDOTDOT;
	if (family == AF_UNIX)
		return 0;
	if (family == AF_INET || family == AF_INET6) {
		__u32 *any = bpf_map_lookup_elem(&any_remade, &(__u32){0});

		return any && *any && is_refused(judge_remade, (struct call){}) ? -EPERM : 0;
	}
	// Programs that try a family fall back on this error.
	return is_refused(judge_protocol, (struct call){}) ? -EAFNOSUPPORT : 0;
}

// The options that options.h refuses, or turns into nothing.
static __always_inline bool needs_cgroup_hook(int level, int name)
{
	if (name == MCAST_JOIN_GROUP || name == MCAST_JOIN_SOURCE_GROUP)
		return true;
	if (level == IPPROTO_IP)
		return name == IP_OPTIONS || name == IP_ADD_MEMBERSHIP || name == IP_ADD_SOURCE_MEMBERSHIP;
	return name == IPV6_RTHDR || name == IPV6_2292PKTOPTIONS || name == IPV6_ADD_MEMBERSHIP;
}

#define PF_IO_WORKER 0x10

// The kernel skips the cgroup's hook for a 32-bit call, and for an io_uring that such a call made.
// So this asks for the one way in that is sure to reach it.
static __always_inline bool in_native_setsockopt(void)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct pt_regs *regs = (struct pt_regs *)bpf_task_pt_regs(task);

	if (task->flags & PF_IO_WORKER)
		return false;
#ifdef __TARGET_ARCH_x86
	const __u32 ts_compat = 0x2, setsockopt = 54;

	// ax holds -ENOSYS until the call has a result.
	return !(task->thread_info.status & ts_compat) && regs->orig_ax == setsockopt &&
	       (long)regs->ax == -ENOSYS;
#else
	const int tif_32bit = 22, setsockopt = 208;

	return !(task->thread_info.flags & 1 << tif_32bit) && regs->syscallno == setsockopt;
#endif
}

SEC("lsm/socket_setsockopt")
int socket_setsockopt(__u64 *args)
{
	int level = args[1], name = args[2];

	if (level != IPPROTO_IP && level != IPPROTO_IPV6)
		return 0;
	// With NET_RAW this lends a socket any source address, to which an allowed host would then reply.
	bool transparent = name == (level == IPPROTO_IP ? IP_TRANSPARENT : IPV6_TRANSPARENT);

	if (!transparent && (!needs_cgroup_hook(level, name) || in_native_setsockopt()))
		return 0;
	return is_refused(judge_protocol, (struct call){}) ? -EPERM : 0;
}
