// What the kernel knows of the socket at the far end.
#pragma once

#include "kernel.h"
#include "../unix_rules.h"

// A socket keeps the cgroup in which it was made.
static __always_inline struct cgroup *cgroup_of_socket(struct sock *sk)
{
	return BPF_CORE_READ(sk, sk_cgrp_data.cgroup);
}

// Reads the name that a socket was bound to. It returns false if there is none.
static __always_inline bool read_bound_name(struct socket_name *name, struct sock *sk)
{
	struct unix_address *address = BPF_CORE_READ((struct unix_sock *)sk, addr);

	if (!address)
		return false;
	read_socket_name(name, (void *)address + bpf_core_field_offset(struct unix_address, name),
	                 BPF_CORE_READ(address, len));
	return true;
}

// The kernel remembers the process that called listen, for as long as that lives.
static __always_inline void name_holder(struct holder *holder, struct sock *sk)
{
	void *link = BPF_CORE_READ(sk, sk_peer_pid, tasks[0].first);
	struct task_struct *task = link - bpf_core_field_offset(struct task_struct, pid_links);

	if (link)
		BPF_CORE_READ_STR_INTO(&holder->name, task, comm);
	else
		bpf_probe_read_kernel_str(holder->name, sizeof(holder->name),
		                          BPF_CORE_READ(sk, sk_cgrp_data.cgroup, kn, name));
}
