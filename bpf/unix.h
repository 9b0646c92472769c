// Refuses the Unix sockets of services that would act for the agent, by their paths as typed.
// These hooks need Linux 6.7.
#pragma once

#include "report.h"
#include "unix_rules.h"

struct socket_rules_map socket_rules SEC(".maps");
struct local_events_map local_events SEC(".maps");

// The sockets that the last search found outside the guard.
MAP(outside_names, HASH, struct socket_name, struct holder, 1 << 14, BPF_F_NO_PREALLOC);

// The level of the machine-wide hooks that know this guard, or 0.
MAP(machine_level, ARRAY, __u32, __u32, 1, 0);

// Podman starts a container from a scope of its own beside it, in the guarded slice, and asks systemd
// for the container's scope from there. No program of the container runs in it.
VERIFIED_ONCE int is_podman_monitor(void)
{
	const char scope[] = "libpod-conmon-";
	char name[sizeof(scope)] = {};
	struct task_struct *task = (struct task_struct *)bpf_get_current_task();

	bpf_probe_read_kernel_str(name, sizeof(name), BPF_CORE_READ(task, cgroups, dfl_cgrp, kn, name));
	for (unsigned int i = 0; i < sizeof(scope); i++)
		if (name[i] != scope[i])
			return false;
	return true;
}

static __always_inline int judge_unix(struct bpf_sock_addr *ctx)
{
	struct bpf_sock_addr_kern *call = (struct bpf_sock_addr_kern *)ctx;
	const char *typed = BPF_CORE_READ(call, uaddr) + SUN_PATH_OFFSET;
	__u64 length = (__u64)BPF_CORE_READ(call, uaddrlen) - SUN_PATH_OFFSET;
	struct settings *settings = current_settings();
	struct name path = {};
	char first = 0;

	barrier_var(length); // the verifier must see the bounds tested on the value that is used
	if (!settings || length > UNIX_PATH_SIZE)
		return PASS; // the kernel refuses such an address itself
	// A path ends at its NUL, whatever follows. An abstract name starts with one.
	bpf_probe_read_kernel(&first, 1, typed);
	if (first)
		bpf_probe_read_kernel_str(&path, length + 1, typed);
	else
		bpf_probe_read_kernel(&path, length, typed);

	struct unix_rule *rule = bpf_map_lookup_elem(&unix_rules, &path);

	if (!rule || settings->pause_until > bpf_ktime_get_boot_ns() || is_podman_monitor())
		return PASS;
	struct event event = {
	    .verdict = rule->verdict, .reason = rule->reason, .proto = PROTO_UNIX, .name_length = length};

	if (!rule->quiet) {
		identify(&event.who);
		submit(&event, &path);
	}
	return rule->verdict == VERDICT_AUDIT ? PASS : REFUSE;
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
