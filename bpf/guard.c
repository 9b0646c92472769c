//go:build ignore

// The guard's programs form one object, because they share its maps.

#include "sockets.h"
#include "options.h"
#include "egress.h"
#include "ingress.h"
#include "unix.h"
#include "query.h"

// The kernel lets only GPL-compatible programs read its memory.
char LICENSE[] SEC("license") = "Dual MIT/GPL";
