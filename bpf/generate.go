//go:build linux && (amd64 || arm64)

// Package bpf holds the kernel programs, compiled, and the Go form of their types.
// Only package loader uses it.
package bpf

//go:generate go run ./gentables tables.h
//go:generate go tool bpf2go -cc clang-19 -strip llvm-strip-19 -target amd64,arm64 -tags linux -output-stem guard -type event -type process -type endpoint -type question -type event_kind -type role -type phase -type shown -type route -type counter -type rule_kind -type traffic_level Guard guard.c -- -mcpu=v3 -Wall -Wextra -Werror -idirafter /usr/include/x86_64-linux-gnu -idirafter /usr/include/aarch64-linux-gnu
