// One address type for both families: IPv4 is kept in its mapped form.
#pragma once

#include "kernel.h"

struct address {
	__be32 words[4];
};

struct endpoint {
	struct address addr;
	__u32 port; // in host order
};

static __always_inline struct address from_ipv4(__be32 word)
{
	return (struct address){{0, 0, bpf_htonl(0xffff), word}};
}

static __always_inline bool is_ipv4(const struct address *a)
{
	return !(a->words[0] | a->words[1] | (a->words[2] ^ bpf_htonl(0xffff)));
}

static __always_inline bool same_endpoint(const struct endpoint *a, const struct endpoint *b)
{
	__u32 difference = a->port ^ b->port;

	for (int i = 0; i < 4; i++)
		difference |= a->addr.words[i] ^ b->addr.words[i];
	return !difference;
}

static __always_inline bool word_is(const struct address *a, int word, __u32 mask, __u32 value)
{
	return (a->words[word] & bpf_htonl(mask)) == bpf_htonl(value);
}

// offset is a constant, and even.
static __always_inline __be32 four_bytes_at(const struct address *a, int offset)
{
	if (offset % 4 == 0)
		return a->words[offset / 4];
	return bpf_htonl(bpf_ntohl(a->words[offset / 4]) << 16 | bpf_ntohl(a->words[offset / 4 + 1]) >> 16);
}

static __always_inline bool is_loopback(const struct address *a)
{
	if (is_ipv4(a))
		return word_is(a, 3, 0xff000000, 0x7f000000);
	return !(a->words[0] | a->words[1] | a->words[2]) && a->words[3] == bpf_htonl(1);
}

static __always_inline bool is_unspecified(const struct address *a)
{
	return !a->words[3] && (is_ipv4(a) || !(a->words[0] | a->words[1] | a->words[2]));
}

// The loopback address of a's family.
static __always_inline struct address loopback_like(const struct address *a)
{
	return is_ipv4(a) ? from_ipv4(bpf_htonl(INADDR_LOOPBACK)) : (struct address){{0, 0, 0, bpf_htonl(1)}};
}
