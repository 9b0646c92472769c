// A guard's rules for Unix sockets, and its reports of what was refused on this machine. Both the
// guard's own hooks and the machine-wide ones read them, so a change to a layout here needs a new
// schema number for both. Zero values refuse.
#pragma once

#define SUN_PATH_OFFSET 2
#define SUN_PATH_SIZE 108
#define HOLDER_SIZE 64

// A path, or NUL and an abstract name, padded with zeros.
struct socket_name {
	__u8 bytes[SUN_PATH_SIZE + 4];
};

// The program that listens on a socket, or its cgroup's name if the kernel does not know that.
struct holder {
	__u8 name[HOLDER_SIZE];
};

// A folder's rule is a prefix of names, and the empty prefix holds the default.
struct socket_key {
	__u32 prefix_length;
	__u32 job[2]; // the cgroup of the one command that the rule is for, or 0
	struct socket_name name;
};

enum outcome {
	OUTCOME_REFUSED,
	OUTCOME_DENIED, // refused by a deny rule
	OUTCOME_AUDITED,
	OUTCOME_ALLOWED,
};

// Each rule includes what the wider ones say, so one lookup decides.
struct socket_rule {
	__u64 pause_until, exempt_until;
	__u8 denied;  // even if it is the agent's own
	__u8 outcome; // if it is held outside and not exempt
	__u8 quiet;   // libc tries it unasked, so a refusal makes no event
	__u8 service; // a service outside usually has this name
	__u8 unused[4];
};

struct socket_rules_map {
	__uint(type, BPF_MAP_TYPE_LPM_TRIE);
	__uint(key_size, sizeof(struct socket_key));
	__uint(value_size, sizeof(struct socket_rule));
	__uint(max_entries, 1 << 20);
	__uint(map_flags, BPF_F_NO_PREALLOC);
};

enum attempt {
	ATTEMPT_UNIX_SOCKET,
	ATTEMPT_PROTOCOL, // a socket family or option
	ATTEMPT_TRACE,
	ATTEMPT_CGROUP,
	ATTEMPT_CAPABILITY,
};

struct local_event {
	__u64 time;
	__u32 lost; // events before this one that found the ring buffer full
	__u32 pid, uid;
	__u32 capabilities;
	__u8 comm[16];
	__u8 attempt, outcome;
	__u8 unused[6];
	struct socket_name socket;
	struct holder holder;
};

struct local_events_map {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 1 << 16);
};

// Copies the name out of a struct sockaddr_un of that size, in kernel memory.
static __always_inline void read_socket_name(struct socket_name *name, const void *address, __u64 size)
{
	__u64 length = size - SUN_PATH_OFFSET;
	char first = 0;

	if (length > SUN_PATH_SIZE)
		length = SUN_PATH_SIZE;
	barrier_var(length); // the verifier must see the bound tested on the value that is used
	if (length > SUN_PATH_SIZE)
		return;
	// A path ends at its NUL, whatever follows. An abstract name starts with one.
	bpf_probe_read_kernel(&first, 1, address + SUN_PATH_OFFSET);
	if (first)
		bpf_probe_read_kernel_str(name, length + 1, address + SUN_PATH_OFFSET);
	else
		bpf_probe_read_kernel(name, length, address + SUN_PATH_OFFSET);
}

static __always_inline struct socket_rule *find_socket_rule(void *rules, struct socket_key *key, __u64 job)
{
	key->prefix_length = 8 * (sizeof(*key) - sizeof(key->prefix_length));
	key->job[0] = job;
	key->job[1] = job >> 32;
	return bpf_map_lookup_elem(rules, key);
}

struct ruling {
	__u8 outcome, quiet;
};

// Judges the current process's use of the socket that key names.
static __always_inline struct ruling rule_on_socket(void *rules, struct socket_key *key, bool outside)
{
	const struct ruling allowed = {.outcome = OUTCOME_ALLOWED};
	struct socket_rule *rule = find_socket_rule(rules, key, 0);

	if (!rule)
		return outside ? (struct ruling){.outcome = OUTCOME_REFUSED} : allowed;
	if (!outside && !rule->denied)
		return allowed;
	__u64 now = bpf_ktime_get_boot_ns();

	if (rule->pause_until > now)
		return allowed;
	if (rule->denied)
		return (struct ruling){.outcome = OUTCOME_DENIED};
	if (rule->exempt_until > now || find_socket_rule(rules, key, bpf_get_current_cgroup_id()))
		return allowed;
	return (struct ruling){rule->outcome, rule->quiet};
}

#define PODMAN_MONITOR "libpod-conmon-"

// Podman starts a container from a scope of its own beside it, in the guarded slice, and asks systemd
// for the container's scope from there. No program of the container runs in it.
static __always_inline bool names_podman_monitor(const char *cgroup_name)
{
	char name[sizeof(PODMAN_MONITOR)] = {};

	bpf_probe_read_kernel_str(name, sizeof(name), cgroup_name);
	for (unsigned int i = 0; i < sizeof(name); i++)
		if (name[i] != PODMAN_MONITOR[i])
			return false;
	return true;
}
