// A TCP socket that is bound to a device has no route to the daemon's loopback listeners, and only
// root can undo the binding. So the binding is put off until the socket's purpose is known. If it is
// redirected, the daemon binds its own connection to the server instead.
#pragma once

#include "maps.h"

#define DEVICE_NAME_SIZE 16

struct device_key {
	__u64 netns;
	__u8 name[DEVICE_NAME_SIZE];
};
// Each device's index. A name that is not here is left to the kernel, which may have to refuse it.
MAP(devices, HASH, struct device_key, __u32, 1024, BPF_F_NO_PREALLOC);

// The index of the device that a call of setsockopt names, or 0.
static __always_inline __u32 device_in(struct bpf_sockopt *ctx, __u64 netns)
{
	char *value = ctx->optval, *end = ctx->optval_end;
	struct device_key key = {.netns = netns};
	int length = ctx->optlen;

	if (ctx->optname == SO_BINDTOIFINDEX)
		return length >= 4 && value + 4 <= end ? max(*(int *)value, 0) : 0;
	for (int i = 0; i < DEVICE_NAME_SIZE - 1 && i < length && value + i + 1 <= end && value[i]; i++)
		key.name[i] = value[i];
	__u32 *index = bpf_map_lookup_elem(&devices, &key);

	return index ? *index : 0;
}

// Takes note of the device that a call of setsockopt binds a new TCP socket to, if it does.
static __always_inline bool defer_device(struct bpf_sockopt *ctx)
{
	struct bpf_sock *sk = ctx->sk;

	if (ctx->level != SOL_SOCKET ||
	    (ctx->optname != SO_BINDTODEVICE && ctx->optname != SO_BINDTOIFINDEX) ||
	    sk->type != SOCK_STREAM || sk->state != BPF_TCP_CLOSE || sk->bound_dev_if)
		return false;
	struct socket_state *state = bpf_sk_storage_get(&sockets, sk, NULL, 0);

	if (!state || state->shown != SHOWN_MISSED) // it has connected before
		return false;
	state->device = device_in(ctx, state->netns);
	return state->device_deferred = state->device != 0;
}

// Binds a socket as its program asked, if that was put off.
static __always_inline void bind_deferred_device(void *ctx, struct bpf_sock *sk)
{
	struct socket_state *state = sk ? bpf_sk_storage_get(&sockets, sk, NULL, 0) : NULL;

	if (state && state->device_deferred) {
		state->device_deferred = false;
		bpf_setsockopt(ctx, SOL_SOCKET, SO_BINDTOIFINDEX, &state->device, sizeof(state->device));
	}
}
