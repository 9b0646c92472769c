//go:build linux && (amd64 || arm64)

// Package machine holds the kernel programs that belong to no one guard, compiled, and the Go form
// of their types: the machine-wide hooks, and the search for Unix sockets. Only package loader uses it.
package machine

//go:generate go tool bpf2go -cc clang-19 -strip llvm-strip-19 -target amd64,arm64 -tags linux -output-stem hooks -type local_event -type socket_key -type socket_rule -type attempt -type outcome Hooks hooks.c -- -mcpu=v3 -Wall -Wextra -Werror -idirafter /usr/include/x86_64-linux-gnu -idirafter /usr/include/aarch64-linux-gnu
//go:generate go tool bpf2go -cc clang-19 -strip llvm-strip-19 -target bpfel -tags linux -output-stem search -type listener Search search.c -- -mcpu=v3 -Wall -Wextra -Werror -idirafter /usr/include/x86_64-linux-gnu -idirafter /usr/include/aarch64-linux-gnu
