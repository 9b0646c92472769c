// Judges Unix sockets by their names as typed, where no machine-wide hook can see who holds them.
// Another spelling gets past this, so the sandbox also hides the sockets. These hooks need Linux 6.7.
#pragma once

#include "report.h"
#include "unix_rules.h"

struct socket_rules_map socket_rules SEC(".maps");
struct local_events_map local_events SEC(".maps");

// The sockets that the last search found outside the guard.
MAP(outside_names, HASH, struct socket_name, struct holder, 1 << 14, BPF_F_NO_PREALLOC);

// The level of the machine-wide hooks that know this guard, or 0.
MAP(machine_level, ARRAY, __u32, __u32, 1, 0);

VERIFIED_ONCE int in_podman_monitor(void)
{
	struct task_struct *task = (struct task_struct *)bpf_get_current_task();

	return names_podman_monitor(BPF_CORE_READ(task, cgroups, dfl_cgrp, kn, name));
}

static __always_inline void report_socket(struct ruling ruling, const struct socket_name *name,
                                          const struct holder *holder)
{
	struct process who = {};

	identify(&who);
	struct local_event *event = bpf_ringbuf_reserve(&local_events, sizeof(*event), 0);

	if (!event) {
		count(COUNTER_LOST);
		return;
	}
	__builtin_memset(event, 0, sizeof(*event));
	event->time = bpf_ktime_get_boot_ns();
	event->pid = who.pid;
	event->uid = who.uid;
	__builtin_memcpy(event->comm, who.comm, sizeof(who.comm));
	event->outcome = ruling.outcome;
	event->socket = *name;
	if (holder)
		event->holder = *holder;
	bpf_ringbuf_submit(event, 0);
}

static __always_inline int judge_unix(struct bpf_sock_addr *ctx)
{
	struct bpf_sock_addr_kern *call = (struct bpf_sock_addr_kern *)ctx;
	__u32 *level = bpf_map_lookup_elem(&machine_level, &(__u32){0});
	struct settings *settings = current_settings();
	struct socket_key key = {};

	if (!level || !settings)
		return REFUSE;
	if (*level)
		return PASS;
	read_socket_name(&key.name, BPF_CORE_READ(call, uaddr), BPF_CORE_READ(call, uaddrlen));
	struct holder *holder = bpf_map_lookup_elem(&outside_names, &key.name);
	struct socket_rule *rule = find_socket_rule(&socket_rules, &key, 0);
	// In a container the same name is likely to mean a socket of its own.
	bool outside =
	    (rule && rule->service) || (holder && bpf_get_netns_cookie(ctx) == settings->home_netns);
	struct ruling ruling = rule_on_socket(&socket_rules, &key, outside);

	if (ruling.outcome == OUTCOME_ALLOWED || in_podman_monitor())
		return PASS;
	if (!ruling.quiet)
		report_socket(ruling, &key.name, holder);
	return ruling.outcome == OUTCOME_AUDITED ? PASS : REFUSE;
}

SEC("cgroup/connect_unix")
int connect_unix(struct bpf_sock_addr *ctx)
{
	return judge_unix(ctx);
}

SEC("cgroup/sendmsg_unix")
int sendmsg_unix(struct bpf_sock_addr *ctx)
{
	return judge_unix(ctx);
}
