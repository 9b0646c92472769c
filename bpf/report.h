// Events for the daemon.
#pragma once

#include "decide.h"

#define MAX_PID_NAMESPACES 8
#define NOTICE_INTERVAL (20 * 1000 * 1000)

enum event_kind {
	EVENT_VERDICT,
	EVENT_CUT,       // a refusal whose TCP socket would hang until the daemon destroys it
	EVENT_NAMESPACE, // no verdict: the agent uses a network namespace in which the daemon does not listen
};

// A host name or a socket's path may follow, in NAME_SIZE bytes.
struct event {
	__u64 time;
	__u64 netns;
	__u64 socket; // its cookie
	struct process who;
	struct endpoint peer, local;
	__u32 bound_device;
	__u16 name_length;
	__u8 kind, verdict, reason, proto;
	__u8 ipv4_socket, inbound;
	__u8 unused[4];
};

struct name {
	__u64 words[NAME_SIZE / 8];
};

static __always_inline void count(enum counter which)
{
	__u64 *counter = bpf_map_lookup_elem(&counters, &(__u32){which});

	if (counter)
		__sync_fetch_and_add(counter, 1);
}

// Whether anyone follows allowed connections.
static __always_inline bool is_watched(void)
{
	struct switches *switches = current_switches();

	return switches && switches->report_allowed;
}

// Sends an event, or counts it as lost. An allowed connection is sent only if someone is looking.
VERIFIED_ONCE int submit(const struct event *event, const struct name *name)
{
	struct event *slot;

	if (!event || (event->verdict == VERDICT_ALLOW && !is_watched()))
		return 0;
	if (name && event->name_length) {
		slot = bpf_ringbuf_reserve(&events, sizeof(*slot) + sizeof(*name), 0);
		if (slot)
			*(struct name *)(slot + 1) = *name;
	} else {
		slot = bpf_ringbuf_reserve(&events, sizeof(*slot), 0);
	}
	if (!slot) {
		if (event->verdict != VERDICT_ALLOW && event->kind != EVENT_NAMESPACE)
			count(COUNTER_LOST);
		return 0;
	}
	*slot = *event;
	slot->time = bpf_ktime_get_boot_ns();
	bpf_ringbuf_submit(slot, 0);
	return 0;
}

static __always_inline void describe(struct event *event, const struct question *q,
                                     const struct socket_state *state)
{
	event->netns = state->netns;
	event->who = state->who;
	event->peer = q->peer;
	event->local.port = q->local_port;
	event->inbound = q->inbound;
	event->verdict = q->verdict;
	event->reason = q->reason;
}

VERIFIED_ONCE int report(const struct question *q, const struct socket_state *state, __u32 proto)
{
	struct event event = {.proto = proto};

	if (!q || !state)
		return 0;
	describe(&event, q, state);
	return submit(&event, NULL);
}

// The current process's number in a PID namespace, or 0 if it has none there.
static __always_inline __u32 pid_within(__u32 namespace)
{
	struct pid *pid =
	    BPF_CORE_READ((struct task_struct *)bpf_get_current_task(), group_leader, thread_pid);
	__u32 depth = BPF_CORE_READ(pid, level);
	void *numbers = (void *)pid + bpf_core_field_offset(struct pid, numbers);

#pragma nounroll
	for (__u32 level = 1; level <= MAX_PID_NAMESPACES && level <= depth; level++) {
		struct upid *number = numbers + level * bpf_core_type_size(struct upid);

		if (BPF_CORE_READ(number, ns, ns.inum) == namespace)
			return BPF_CORE_READ(number, nr);
	}
	return 0;
}

// Names the current process as the daemon knows it. Packet hooks cannot: they run in any process.
VERIFIED_ONCE int identify(struct process *who)
{
	struct settings *settings = current_settings();

	if (!who || !settings)
		return 0;
	who->uid = bpf_get_current_uid_gid();
	// Threads have names of their own, such as libuv-worker, which do not tell the program.
	if (can_read_kernel)
		BPF_CORE_READ_INTO(&who->comm, (struct task_struct *)bpf_get_current_task(), group_leader,
		                   comm);
	else
		bpf_get_current_comm(who->comm, sizeof(who->comm));
	if (!settings->pid_namespace)
		who->pid = bpf_get_current_pid_tgid() >> 32;
	else
		who->pid = can_read_kernel ? pid_within(settings->pid_namespace) : 0;
	return 0;
}

// Tells the daemon of a socket's network namespace, if it does not listen there.
VERIFIED_ONCE int notice_namespace(const struct socket_state *state)
{
	if (!state || bpf_map_lookup_elem(&daemon_ports, &(__u64){state->netns}))
		return 0;
	struct event event = {.kind = EVENT_NAMESPACE, .netns = state->netns, .who = state->who};
	__u64 *last = bpf_map_lookup_elem(&noticed, &event.netns);
	__u64 now = bpf_ktime_get_boot_ns();

	// With no daemon to read them, notices must not use up the room for denials.
	if ((last && now - *last < NOTICE_INTERVAL) ||
	    bpf_ringbuf_query(&events, BPF_RB_AVAIL_DATA) > bpf_ringbuf_query(&events, BPF_RB_RING_SIZE) / 8)
		return 0;
	bpf_map_update_elem(&noticed, &event.netns, &now, BPF_ANY);
	return submit(&event, NULL);
}
