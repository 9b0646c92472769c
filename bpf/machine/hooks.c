//go:build ignore

// The machine-wide hooks: one set for all guards, which acts only on their processes. They are written
// for BPF LSM. Where that is off, the loader puts the same programs on the kernel's security_
// functions, with fmod_ret.

#include "processes.h"
#include "sockets.h"

// bpf2go writes the Go form of a type only if the object mentions it.
const struct local_event *local_event_type;
const struct socket_key *socket_key_type;
const struct socket_rule *socket_rule_type;
const enum attempt *attempt_type;
const enum outcome *outcome_type;

// The kernel lets only GPL-compatible programs read its memory.
char LICENSE[] SEC("license") = "Dual MIT/GPL";
