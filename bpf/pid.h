// The kernel's structures that give a process's number in each PID namespace, for the guard's programs and
// the machine-wide ones. They list only the fields that are read.
#pragma once

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct ns_common {
	unsigned int inum;
};

struct pid_namespace {
	struct ns_common ns;
};

struct upid {
	int nr;
	struct pid_namespace *ns;
};

struct pid {
	unsigned int level;
	struct upid numbers[1];
};

#pragma clang attribute pop
