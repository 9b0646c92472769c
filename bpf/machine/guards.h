// Which cgroups are guarded. These maps are pinned once for all guards, so a change to any layout or
// meaning here needs a new schema number in package loader.
#pragma once

#include "listener.h"

#define MAX_GUARDS 4096
#define MAX_PID_NAMESPACES 8

struct guard {
	__u64 id;            // its cgroup's
	__u64 slot;          // its key in the maps of maps, which a cgroup that is made again keeps
	__u32 pid_namespace; // egressd's
	__u32 fatal;         // capabilities with which a container must not run
	__u32 lost;          // events that no later one has told of yet
	__u8 delegated;      // a user may write to it, or to a cgroup above it
	__u8 remade;         // its cgroup was made again, and the guard's own hooks are not on it yet
	__u8 unused[2];
};

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__type(key, __u64);
	__type(value, struct guard);
	__uint(max_entries, MAX_GUARDS);
} guards SEC(".maps");

struct place {
	__u64 parent;
	__u8 name[256];
};

// The guards again, by where their cgroups lie.
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__type(key, struct place);
	__type(value, struct guard);
	__uint(max_entries, MAX_GUARDS);
	__uint(map_flags, BPF_F_NO_PREALLOC);
} places SEC(".maps");

// Set for the low bits of each id that has ever been in guards. Most processes are in no guard, and an
// array tells them so in a fraction of a hash table's time.
#define ID_BITS 0x3fff
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__type(key, __u32);
	__type(value, __u32);
	__uint(max_entries, ID_BITS + 1);
} ever_guarded SEC(".maps");

static __always_inline __u32 *mark_of(__u64 id)
{
	return bpf_map_lookup_elem(&ever_guarded, &(__u32){id & ID_BITS});
}

// Set once any guarded cgroup has been made again. Until then, making an IP socket needs no search.
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__type(key, __u32);
	__type(value, __u32);
	__uint(max_entries, 1);
} any_remade SEC(".maps");

// Each guard keeps its own rules and events, so that none can use up another's room.
#define MAP_OF_MAPS(name, inner)                                                                             \
	struct {                                                                                             \
		__uint(type, BPF_MAP_TYPE_HASH_OF_MAPS);                                                     \
		__type(key, __u64);                                                                          \
		__uint(max_entries, MAX_GUARDS);                                                             \
		__uint(map_flags, BPF_F_NO_PREALLOC);                                                        \
		__array(values, struct inner);                                                               \
	} name SEC(".maps")

MAP_OF_MAPS(rules_of, socket_rules_map);
MAP_OF_MAPS(events_of, local_events_map);

static __always_inline struct task_struct *current_task(void)
{
	return (struct task_struct *)bpf_get_current_task();
}

static __always_inline struct upid *number_at(struct pid *pid, __u32 level)
{
	return (void *)pid + bpf_core_field_offset(struct pid, numbers) +
	       level * bpf_core_type_size(struct upid);
}

// Whether the current process is in another PID namespace than egressd, as a container's are.
static __always_inline bool in_container(const struct guard *guard)
{
	struct pid *pid = BPF_CORE_READ(current_task(), thread_pid);
	struct upid *number = number_at(pid, BPF_CORE_READ(pid, level));

	return BPF_CORE_READ(number, ns, ns.inum) != guard->pid_namespace;
}

// The current process's number in a PID namespace, or 0 if it has none there.
__noinline int pid_within(__u32 namespace)
{
	struct pid *pid = BPF_CORE_READ(current_task(), group_leader, thread_pid);
	__u32 depth = BPF_CORE_READ(pid, level);

	for (__u32 level = 0; level <= MAX_PID_NAMESPACES; level++) {
		barrier_var(depth); // or the two bounds become one, which Linux 6.1 cannot follow
		if (level > depth)
			break;
		struct upid *number = number_at(pid, level);

		if (BPF_CORE_READ(number, ns, ns.inum) == namespace)
			return BPF_CORE_READ(number, nr);
	}
	return 0;
}

// Starts an event about the current process, which the caller submits, or counts it as lost.
static __always_inline struct local_event *begin_event(struct guard *guard, enum attempt attempt)
{
	void *ring = bpf_map_lookup_elem(&events_of, &guard->slot);
	struct local_event *event = ring ? bpf_ringbuf_reserve(ring, sizeof(*event), 0) : NULL;

	if (!event) {
		__sync_fetch_and_add(&guard->lost, 1);
		return NULL;
	}
	__builtin_memset(event, 0, sizeof(*event));
	event->time = bpf_ktime_get_boot_ns();
	event->lost = __sync_lock_test_and_set(&guard->lost, 0);
	event->pid = pid_within(guard->pid_namespace);
	event->uid = bpf_get_current_uid_gid();
	bpf_get_current_comm(event->comm, sizeof(event->comm));
	event->attempt = attempt;
	return event;
}

static __always_inline bool refuse_and_report(struct guard *guard, enum attempt attempt)
{
	struct local_event *event = begin_event(guard, attempt);

	if (event)
		bpf_ringbuf_submit(event, 0);
	return true;
}

// A hook's arguments. The verifier lets a pointer into a global function only inside a structure.
struct call {
	__u64 first, second;
};

// Defines a function that puts a call to one guard, and returns whether the guard refuses it. It is
// global, so that the verifier checks it once and not once for each depth.
#define JUDGE(name)                                                                                          \
	static __always_inline bool name##_in(struct guard *guard, int depth, const struct call *call);      \
	__noinline int name(__u64 id, int depth, const struct call *call)                                    \
	{                                                                                                    \
		struct guard *guard = bpf_map_lookup_elem(&guards, &id);                                     \
                                                                                                             \
		barrier_var(depth); /* or a caller leaves it unset where it is unused */                     \
		return guard && call && name##_in(guard, depth, call);                                       \
	}                                                                                                    \
	static __always_inline bool name##_in(struct guard *guard, int depth __attribute__((unused)),        \
	                                      const struct call *call __attribute__((unused)))

// Puts a call to each guard above the current process.
static __always_inline bool is_refused(int (*judge)(__u64, int, const struct call *), struct call call)
{
	for (int depth = 1; depth <= MAX_GUARD_DEPTH; depth++) {
		__u64 id = bpf_get_current_ancestor_cgroup_id(depth);

		if (!id)
			break;
		__u32 *mark = mark_of(id);

		if (mark && *mark && judge(id, depth, &call))
			return true;
	}
	return false;
}
