// What the programs use of the kernel. Its structures list only the fields that are read, and the
// loader finds their offsets in the running kernel.
#pragma once

#include <stdbool.h>
#include <linux/bpf.h>
#include <linux/errno.h>
#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/in6.h>
#include <linux/ip.h>
#include <linux/ipv6.h>
#include <linux/tcp.h>
#include <bpf/bpf_helpers.h>
#include <bpf/bpf_endian.h>
#include <bpf/bpf_core_read.h>

#define AF_INET 2
#define SOCK_STREAM 1
#define SOCK_DGRAM 2
#define SOCK_RAW 3
#define SOL_SOCKET 1
#define SO_BINDTODEVICE 25
#define SO_BINDTOIFINDEX 62
#define LOOPBACK_IFINDEX 1

// What a hook returns.
#define REFUSE 0
#define PASS 1

#define min(a, b) ((a) < (b) ? (a) : (b))
#define max(a, b) ((a) > (b) ? (a) : (b))

// The verifier checks a global function once, not once for each path that reaches it. In return
// the function must test its pointer arguments for NULL, and Linux 6.1 takes none of them as a
// map's key.
#define VERIFIED_ONCE __noinline

// Shows the verifier, which knows nothing of a global function's result, that it is 0 or 1.
static __always_inline int low_bit(__u64 result)
{
	barrier_var(result);
	return result & 1;
}

// False on a locked-down kernel. The verifier then skips what depends on it.
const volatile bool can_read_kernel = false;

#include "pid.h"

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct sk_buff {
	unsigned int end;
	unsigned char *head;
};

struct sock_common {
	unsigned char skc_reuse : 4;
	unsigned char skc_reuseport : 1;
};

struct skb_shared_info {
	__u8 flags;
};

struct bpf_sock_addr_kern {
	void *uaddr;
	__u32 uaddrlen;
};

struct kernfs_node {
	const char *name;
};

struct cgroup {
	struct kernfs_node *kn;
};

struct css_set {
	struct cgroup *dfl_cgrp;
};

struct task_struct {
	struct css_set *cgroups;
	struct task_struct *group_leader;
	struct pid *thread_pid;
	char comm[16];
};

#pragma clang attribute pop

// SKBFL_ZEROCOPY_ENABLE and SKBFL_SHARED_FRAG.
#define SKB_PAGES_SHARED 0x3
