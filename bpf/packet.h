// Reading the headers of a packet, which starts at its IP header.
#pragma once

#include "address.h"

#define IPV4_PLAIN_HEADER 0x45 // version 4, with no options

struct packet {
	struct endpoint from, to; // the ports are 0 unless it is TCP or UDP
	__u32 header_size;        // of the IP header
	__u16 protocol;
	__u16 has_options;
};

// IP options and IPv6 extension headers can send a packet elsewhere first.
static __always_inline bool header_has_options(const __u8 *header)
{
	const struct ipv6hdr *ip6 = (void *)header;

	if (header[0] >> 4 != 6)
		return header[0] != IPV4_PLAIN_HEADER;
	// With BIG TCP the kernel itself puts a large packet's length in a hop-by-hop header.
	return (ip6->nexthdr == IPPROTO_HOPOPTS && ip6->payload_len) || ip6->nexthdr == IPPROTO_ROUTING ||
	       ip6->nexthdr == IPPROTO_DSTOPTS;
}

static __always_inline bool has_options(struct __sk_buff *skb)
{
	void *header = (void *)(long)skb->data;

	return header + sizeof(struct iphdr) > (void *)(long)skb->data_end || header_has_options(header);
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

// It works on a copy, as Linux 6.1's test run gives no direct access to a packet.
VERIFIED_ONCE int read_packet(struct __sk_buff *skb, struct packet *packet)
{
	union {
		struct {
			struct iphdr ip;
			__be16 ports[2];
		} v4;
		struct {
			struct ipv6hdr ip;
			__be16 ports[2];
		} v6;
	} copy = {};
	__be16 *ports = copy.v4.ports;

	if (!packet)
		return false;
	if (skb->protocol == bpf_htons(ETH_P_IP)) {
		if (bpf_skb_load_bytes(skb, 0, &copy, sizeof(copy.v4)))
			return false;
		packet->from.addr = from_ipv4(copy.v4.ip.saddr);
		packet->to.addr = from_ipv4(copy.v4.ip.daddr);
		packet->header_size = 4 * copy.v4.ip.ihl;
		packet->protocol = copy.v4.ip.protocol;
		if (packet->header_size != sizeof(copy.v4.ip))
			bpf_skb_load_bytes(skb, packet->header_size, ports, sizeof(copy.v4.ports));
	} else {
		if (bpf_skb_load_bytes(skb, 0, &copy, sizeof(copy.v6)))
			return false;
		packet->from.addr = *(struct address *)&copy.v6.ip.saddr;
		packet->to.addr = *(struct address *)&copy.v6.ip.daddr;
		packet->header_size = sizeof(copy.v6.ip);
		packet->protocol = copy.v6.ip.nexthdr;
		ports = copy.v6.ports;
	}
	packet->has_options = header_has_options((__u8 *)&copy);
	if (packet->protocol == IPPROTO_TCP || packet->protocol == IPPROTO_UDP) {
		packet->from.port = bpf_ntohs(ports[0]);
		packet->to.port = bpf_ntohs(ports[1]);
	}
	return true;
}
