//go:build ignore

// Lists the Unix sockets of one network namespace that can be connected or sent to, with who holds
// each. It is no hook: it runs only while egressd reads from it, and one read at a time.

#include "listener.h"

// A guard's processes can bind sockets without end, so only this many of each guard's are listed.
#define SOCKETS_PER_GUARD 256
#define MAX_PATH_DEPTH 64
#define PATH_SIZE 2048
#define ELEMENT_SIZE 256

#define SOCK_DGRAM 2
#define STATE_ESTABLISHED 1

// For each guarded cgroup, how many of its sockets this search has listed.
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__type(key, __u64);
	__type(value, __u32);
	__uint(max_entries, 1 << 16);
	__uint(map_flags, BPF_F_NO_PREALLOC);
} listed SEC(".maps");

// The results do not go to the iterator's own output. That is read in pieces, and between two the kernel
// loses a bucket of sockets.
struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 1 << 21); // the loader starts with less
} results SEC(".maps");

// The names on the way from the socket's file up to the root of its file system follow, each with a NUL.
struct listener {
	__u64 guard; // the innermost that holds it, or 0
	__u64 inode;
	__u32 device;
	__u8 linked;    // its file is still there
	__u8 relinked;  // under another name, or under several
	__u8 cut_short; // the path is too deep to give
	__u8 unused;
	struct socket_name name;
	struct holder holder;
};

struct {
	struct listener socket;
	char path[PATH_SIZE + ELEMENT_SIZE];
} found;
volatile __u32 path_size;

__noinline __u64 guard_of(__u64 cgroup)
{
	__u64 guard = 0;

	for (int depth = 1; depth <= MAX_GUARD_DEPTH; depth++) {
		__u64 id = ancestor_id((struct cgroup *)cgroup, depth);

		if (!id)
			break;
		if (bpf_map_lookup_elem(&listed, &id))
			guard = id;
	}
	return guard;
}

static __always_inline bool is_root(struct dentry *dentry)
{
	return dentry == BPF_CORE_READ(dentry, d_parent);
}

static __always_inline void describe_file(struct dentry *dentry)
{
	struct inode *inode = BPF_CORE_READ(dentry, d_inode);
	__u32 links = BPF_CORE_READ(inode, i_nlink);

	found.socket.inode = BPF_CORE_READ(inode, i_ino);
	found.socket.device = BPF_CORE_READ(inode, i_sb, s_dev);
	found.socket.linked = links > 0;
	found.socket.relinked = links > 1 || !BPF_CORE_READ(dentry, d_hash.pprev);
	path_size = 0;
	for (int depth = 0; depth < MAX_PATH_DEPTH && !is_root(dentry); depth++) {
		__u32 at = path_size;

		if (at >= PATH_SIZE)
			break;
		path_size = at + bpf_probe_read_kernel_str(found.path + at, ELEMENT_SIZE,
		                                           BPF_CORE_READ(dentry, d_name.name));
		dentry = BPF_CORE_READ(dentry, d_parent);
	}
	found.socket.cut_short = !is_root(dentry);
}

SEC("iter/unix")
int list_sockets(struct bpf_iter__unix *ctx)
{
	struct seq_file *output = ctx->meta->seq;
	struct sock *sk = (struct sock *)ctx->unix_sk;

	// An accepted socket carries its listener's name.
	if (!sk || (BPF_CORE_READ(sk, __sk_common.skc_state) == STATE_ESTABLISHED &&
	            BPF_CORE_READ(sk, sk_type) != SOCK_DGRAM))
		return 0;
	__builtin_memset(&found.socket, 0, sizeof(found.socket));
	if (!read_bound_name(&found.socket.name, sk))
		return 0;
	found.socket.guard = guard_of((__u64)cgroup_of_socket(sk));
	__u32 *count = bpf_map_lookup_elem(&listed, &found.socket.guard);

	// All guards together leave half of the room to the machine's own sockets.
	if (count && (++*count > SOCKETS_PER_GUARD || 2 * bpf_ringbuf_query(&results, BPF_RB_AVAIL_DATA) >
	                                                  bpf_ringbuf_query(&results, BPF_RB_RING_SIZE)))
		return 0;
	name_holder(&found.socket.holder, sk);
	describe_file(BPF_CORE_READ((struct unix_sock *)sk, path.dentry));
	__u32 size = path_size;

	// Any output says that the list is incomplete.
	if (size > sizeof(found.path) ||
	    bpf_ringbuf_output(&results, &found, sizeof(found.socket) + size, BPF_RB_NO_WAKEUP))
		bpf_seq_write(output, &(char){0}, 1);
	return 0;
}

// The kernel lets only GPL-compatible programs read its memory.
char LICENSE[] SEC("license") = "Dual MIT/GPL";
