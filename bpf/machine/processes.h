// Hooks on processes and cgroups: the ways into another, and a guarded cgroup that is made again.
#pragma once

#include "guards.h"

#define SIGKILL 9
#define PTRACE_MODE_ATTACH 0x2
#define MAY_WRITE 0x2
#define CGROUP2_SUPER_MAGIC 0x63677270
#define S_IFMT 0170000
#define S_IFDIR 0040000

static __always_inline bool is_root_user(void)
{
	return (__u32)bpf_get_current_uid_gid() == 0;
}

// The agent must not be able to pass for the monitor. A container can name the cgroups below its own,
// and so can a user to whom one was delegated. But directly below a delegated guard, judge_cgroup
// lets no process of the guard's make a cgroup or enter one.
static __always_inline bool in_podman_monitor(const struct guard *guard, int depth)
{
	struct cgroup *own = BPF_CORE_READ(current_task(), cgroups, dfl_cgrp);

	if (!names_podman_monitor(BPF_CORE_READ(own, kn, name)) || in_container(guard))
		return false;
	return is_root_user() || (guard->delegated && BPF_CORE_READ(own, level) == depth + 1);
}

JUDGE(judge_trace)
{
	struct task_struct *target = (struct task_struct *)call->first;
	struct cgroup *own = BPF_CORE_READ(current_task(), cgroups, dfl_cgrp);
	struct cgroup *theirs = BPF_CORE_READ(target, cgroups, dfl_cgrp);

	// The hooks leave Podman's monitor alone, so to others in the guard it is an outsider.
	if (theirs == own || in_podman_monitor(guard, depth) ||
	    (ancestor_id(theirs, depth) == guard->id &&
	     !names_podman_monitor(BPF_CORE_READ(theirs, kn, name))))
		return false;
	// ps asks to read every process, and does without.
	struct local_event *event =
	    call->second & PTRACE_MODE_ATTACH ? begin_event(guard, ATTEMPT_TRACE) : NULL;

	if (event) {
		BPF_CORE_READ_STR_INTO(&event->holder.name, target, comm);
		bpf_ringbuf_submit(event, 0);
	}
	return true;
}

// Besides ptrace, this stands before /proc/PID/mem, fd and root, process_vm_writev and pidfd_getfd.
SEC("lsm/ptrace_access_check")
int ptrace_access_check(__u64 *args)
{
	return is_refused(judge_trace, (struct call){args[0], args[1]}) ? -EPERM : 0;
}

// The cgroup that a folder of cgroupfs is, or that a file lies in.
static __always_inline struct cgroup *cgroup_of_inode(struct inode *inode)
{
	struct kernfs_node *node = BPF_CORE_READ(inode, i_private);

	if ((BPF_CORE_READ(inode, i_mode) & S_IFMT) == S_IFDIR)
		return BPF_CORE_READ(node, priv);
	if (bpf_core_field_exists(node->parent))
		return BPF_CORE_READ(node, parent, priv);
	return BPF_CORE_READ((struct kernfs_node___since_6_15 *)node, __parent, priv);
}

// A process may write only within the guard's child that it is in, such as its service or container.
// systemd, as root, moves a new service's process from inside.
JUDGE(judge_cgroup)
{
	__u64 branch = bpf_get_current_ancestor_cgroup_id(depth + 1);

	if (!guard->delegated || is_root_user() || in_podman_monitor(guard, depth))
		return false;
	if (branch && ancestor_id(cgroup_of_inode((struct inode *)call->first), depth + 1) == branch)
		return false;
	return refuse_and_report(guard, ATTEMPT_CGROUP);
}

// Every path lookup on the machine runs this, so it is attached only while a guard is delegated.
SEC("lsm/inode_permission")
int inode_permission(__u64 *args)
{
	if (!(args[1] & MAY_WRITE) || ((struct inode *)args[0])->i_sb->s_magic != CGROUP2_SUPER_MAGIC)
		return 0;
	return is_refused(judge_cgroup, (struct call){.first = args[0]}) ? -EACCES : 0;
}

// Capabilities in a user namespace of the process's own reach only networks of its own.
JUDGE(judge_capabilities)
{
	const struct cred *cred = BPF_CORE_READ(current_task(), cred);
	__u32 held = 0;

	bpf_core_read(&held, sizeof(held), &cred->cap_permitted);
	held &= guard->fatal;
	if (!held || BPF_CORE_READ(cred, user_ns, level) || !in_container(guard))
		return false;
	struct local_event *event = begin_event(guard, ATTEMPT_CAPABILITY);

	if (event) {
		event->capabilities = held;
		bpf_ringbuf_submit(event, 0);
	}
	return true;
}

// The signal arrives before the new program's first instruction.
SEC("tp_btf/sched_process_exec")
int kill_at_exec(void *args __attribute__((unused)))
{
	if (is_refused(judge_capabilities, (struct call){}))
		bpf_send_signal(SIGKILL);
	return 0;
}

// A guard's own hooks go with its cgroup. One that is made in the same place gets no IP socket until
// egressd has attached them again. This runs inside mkdir, before any process can enter.
SEC("tp_btf/cgroup_mkdir")
int hold_remade_cgroup(__u64 *args)
{
	// Read through itself, so that the verifier takes it for a number, to which an index may be added.
	struct cgroup *made = BPF_CORE_READ((struct cgroup *)args[0], kn, priv);
	struct place place = {.parent = ancestor_id(made, BPF_CORE_READ(made, level) - 1)};

	bpf_probe_read_kernel_str(place.name, sizeof(place.name), BPF_CORE_READ(made, kn, name));
	struct guard *guard = bpf_map_lookup_elem(&places, &place);
	__u32 *any = bpf_map_lookup_elem(&any_remade, &(__u32){0});
	__u64 id = BPF_CORE_READ(made, kn, id);
	__u32 *mark = mark_of(id);

	if (!guard || !any || !mark)
		return 0;
	bpf_map_delete_elem(&guards, &guard->id);
	guard->id = id;
	guard->remade = *any = *mark = true;
	bpf_map_update_elem(&guards, &guard->id, guard, BPF_ANY);
	return 0;
}
