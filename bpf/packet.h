// Reading the headers of a packet, which starts at its IP header.
#pragma once

#include "address.h"

#define IPV4_PLAIN_HEADER 0x45 // version 4, with no options

struct packet {
	struct endpoint from, to; // the ports are 0 unless it is TCP or UDP
	__u32 header_size;        // of the IP header
	__u32 protocol;
};

// IP options and IPv6 extension headers can send a packet elsewhere first.
static __always_inline bool has_options(struct __sk_buff *skb)
{
	__u8 *header = (void *)(long)skb->data;

	if ((void *)header + sizeof(struct iphdr) > (void *)(long)skb->data_end)
		return true;
	if (header[0] >> 4 != 6)
		return header[0] != IPV4_PLAIN_HEADER;
	__u8 next = ((struct ipv6hdr *)header)->nexthdr;

	return next == IPPROTO_HOPOPTS || next == IPPROTO_ROUTING || next == IPPROTO_DSTOPTS;
}

// The size of the IP header, if a TCP header follows it directly, and else 0.
static __always_inline __u32 tcp_offset(struct __sk_buff *skb)
{
	__u8 *header = (void *)(long)skb->data;

	if ((void *)header + sizeof(struct iphdr) > (void *)(long)skb->data_end)
		return 0;
	if (header[0] == IPV4_PLAIN_HEADER)
		return ((struct iphdr *)header)->protocol == IPPROTO_TCP ? sizeof(struct iphdr) : 0;
	return header[0] >> 4 == 6 && ((struct ipv6hdr *)header)->nexthdr == IPPROTO_TCP
	           ? sizeof(struct ipv6hdr)
	           : 0;
}

// Copies the header of a TCP segment that this machine made, and returns its offset, or 0.
static __always_inline __u32 read_tcp_header(struct __sk_buff *skb, struct tcphdr *copy)
{
	__u32 offset = tcp_offset(skb);
	struct tcphdr *header = (void *)(long)skb->data + offset;

	if (!offset || (void *)(header + 1) > (void *)(long)skb->data_end)
		return 0;
	*copy = *header;
	return offset;
}

static __always_inline bool is_on_loopback(const struct __sk_buff *skb)
{
	return skb->ifindex == LOOPBACK_IFINDEX;
}

VERIFIED_ONCE int read_packet(struct __sk_buff *skb, struct packet *packet)
{
	void *data = (void *)(long)skb->data, *end = (void *)(long)skb->data_end;
	struct iphdr *ip4 = data;
	struct ipv6hdr *ip6 = data;
	__be16 ports[2] = {};

	if (!packet || (void *)(ip4 + 1) > end)
		return false;
	if (ip4->version == 4) {
		packet->from.addr = from_ipv4(ip4->saddr);
		packet->to.addr = from_ipv4(ip4->daddr);
		packet->header_size = 4 * ip4->ihl;
		packet->protocol = ip4->protocol;
	} else {
		if ((void *)(ip6 + 1) > end)
			return false;
		packet->from.addr = *(struct address *)&ip6->saddr;
		packet->to.addr = *(struct address *)&ip6->daddr;
		packet->header_size = sizeof(*ip6);
		packet->protocol = ip6->nexthdr;
	}
	if ((packet->protocol == IPPROTO_TCP || packet->protocol == IPPROTO_UDP) &&
	    bpf_skb_load_bytes(skb, packet->header_size, ports, sizeof(ports)))
		return false;
	packet->from.port = bpf_ntohs(ports[0]);
	packet->to.port = bpf_ntohs(ports[1]);
	return true;
}
