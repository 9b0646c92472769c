// Programs that are never attached. The kernel's test run gives them a question, and sends nothing.
#pragma once

#include "hello.h"
#include "names.h"
#include "report.h"
#include "traffic.h"

struct query {
	struct question question;
	struct socket_state socket;
};
MAP(queries, ARRAY, __u32, struct query, 1, 0);

// Answers the question in queries, as connect would, or as the socket's next packet would be answered.
SEC("cgroup_skb/egress")
int query_verdict(struct __sk_buff *skb __attribute__((unused)))
{
	struct query *query = bpf_map_lookup_elem(&queries, &(__u32){0});

	if (query && query->question.underway)
		decide_connection(&query->question, &query->socket);
	else if (query)
		decide(&query->question);
	return PASS;
}

// Gives the hello parser, whose state is in queries, what follows the packet's IPv4 header.
SEC("cgroup_skb/egress")
int query_hello(struct __sk_buff *skb)
{
	struct query *query = bpf_map_lookup_elem(&queries, &(__u32){0});

	if (query)
		read_hello(skb, &query->socket, sizeof(struct iphdr));
	return PASS;
}

// bpf2go writes Go for a type only if something global has it.
struct exported {
	struct event event;
	enum event_kind event_kind;
	enum role role;
	enum phase phase;
	enum shown shown;
	enum route route;
	enum counter counter;
	enum rule_kind rule_kind;
	enum traffic_level traffic_level;
};
const struct exported *const exported __attribute__((used)) = 0;
