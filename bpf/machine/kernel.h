// What these programs read of the kernel. Its structures list only the fields that are used, and the
// loader finds their offsets in the running kernel.
#pragma once

#include <stdbool.h>
#include <linux/bpf.h>
#include <linux/errno.h>
#include <linux/in.h>
#include <linux/in6.h>
#include <bpf/bpf_helpers.h>
#include <bpf/bpf_endian.h>
#include <bpf/bpf_core_read.h>

#include "../pid.h"

// How far below the root a guard may lie.
#define MAX_GUARD_DEPTH 32

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct kernfs_node {
	struct kernfs_node *parent;
	const char *name;
	__u64 id;
	void *priv;
};

struct kernfs_node___since_6_15 {
	struct kernfs_node *__parent;
};

struct cgroup {
	int level;
	struct kernfs_node *kn;
	struct cgroup *ancestors[];
};

struct css_set {
	struct cgroup *dfl_cgrp;
};

struct hlist_node {
	struct hlist_node *next;
};

struct hlist_head {
	struct hlist_node *first;
};

// More of struct pid. The loader ignores the ending of the name.
struct pid___with_tasks {
	struct hlist_head tasks[1];
};

struct user_namespace {
	int level;
};

typedef struct {
} kernel_cap_t;

struct cred {
	kernel_cap_t cap_permitted;
	struct user_namespace *user_ns;
};

struct thread_info {
	unsigned long flags;
	__u32 status;
};

struct task_struct {
	struct thread_info thread_info;
	unsigned int flags;
	struct css_set *cgroups;
	struct task_struct *group_leader;
	struct pid *thread_pid;
	struct hlist_node pid_links[1];
	const struct cred *cred;
	char comm[16];
};

struct pt_regs {
	unsigned long ax, orig_ax; // x86
	int syscallno;             // arm64
};

struct super_block {
	__u32 s_dev;
	unsigned long s_magic;
};

struct inode {
	unsigned short i_mode;
	unsigned long i_ino;
	unsigned int i_nlink;
	struct super_block *i_sb;
	void *i_private;
};

struct qstr {
	const unsigned char *name;
};

struct hlist_bl_node {
	struct hlist_bl_node **pprev;
};

struct dentry {
	struct hlist_bl_node d_hash;
	struct dentry *d_parent;
	struct qstr d_name;
	struct inode *d_inode;
};

struct path {
	struct dentry *dentry;
};

struct sock_common {
	volatile unsigned char skc_state;
};

struct sock_cgroup_data {
	struct cgroup *cgroup;
};

struct sock {
	struct sock_common __sk_common;
	__u16 sk_type;
	struct pid___with_tasks *sk_peer_pid;
	struct sock_cgroup_data sk_cgrp_data;
};

struct socket {
	struct sock *sk;
};

struct sockaddr_un {
	unsigned short sun_family;
};

struct unix_address {
	int len;
	struct sockaddr_un name[];
};

struct unix_sock {
	struct unix_address *addr;
	struct path path;
	struct sock *peer;
};

struct bpf_iter_meta {
	struct seq_file *seq;
};

struct bpf_iter__unix {
	struct bpf_iter_meta *meta;
	struct unix_sock *unix_sk;
};

#pragma clang attribute pop

// The id of the cgroup's ancestor at that depth, which may be the cgroup itself, or 0.
static __always_inline __u64 ancestor_id(struct cgroup *cgroup, int depth)
{
	struct cgroup *ancestor = NULL;

	if (depth > BPF_CORE_READ(cgroup, level))
		return 0;
	bpf_probe_read_kernel(&ancestor, sizeof(ancestor),
	                      (void *)cgroup + bpf_core_field_offset(struct cgroup, ancestors) +
	                          depth * sizeof(ancestor));
	return BPF_CORE_READ(ancestor, kn, id);
}
