# shellcheck shell=bash
# What makes a host of the bed: namespaces, cgroups, and mounts that keep this machine out of reach.

# until_true WHAT COMMAND... waits for the command to succeed.
until_true() {
	local what=$1 deadline=$((SECONDS + ${BED_TIMEOUT:-600}))
	shift
	until "$@" >/dev/null 2>&1; do
		[ "$SECONDS" -lt "$deadline" ] || die "waited in vain for $what: $(tail -n 5 "$BED"/log/*)"
		sleep 0.2
	done
}

# keep_running FILE COMMAND... writes the command's process ID to FILE, so that a test can kill it.
# It starts the command again whenever that ends, but not while FILE.hold exists.
keep_running() {
	while :; do
		[ -e "$1.hold" ] || (echo "$BASHPID" >"$1" && exec "${@:2}") || true
		sleep 0.2
	done </dev/null &
}

# cgroup_mounts prints each hierarchy's type, mount point and options.
cgroup_mounts() { findmnt --list --noheadings --types cgroup,cgroup2 --output FSTYPE,TARGET,FS-OPTIONS; }

# new_host NAME ARG... runs the bed's script as PID 1 of new namespaces, in a new cgroup of every
# hierarchy. On v1 that is below the caller's, whose limits then still hold.
new_host() (
	local name=$1 type point options parent file
	shift
	while read -r type point options; do
		parent=$point
		if [ "$type" = cgroup ]; then
			parent+=$(grep -E "^[0-9]+:([^:]*,)?${options##*,}(,[^:]*)?:" /proc/self/cgroup | cut -d: -f3)
		fi
		mkdir "$parent/$name"
		[ -e /run/sealed ] || echo "$parent/$name" >>"$BED/cgroups"
		for file in cpuset.cpus cpuset.mems; do
			[[ $type == cgroup2 || ! -e $parent/$file ]] || cat "$parent/$file" >"$parent/$name/$file"
		done
		echo "$BASHPID" >"$parent/$name/cgroup.procs"
	done < <(cgroup_mounts)
	exec unshare --net --mount --cgroup --uts --ipc --pid --kill-child --mount-proc "${bed:?}" "$@"
)

# remove_cgroups ends and removes the cgroups that standard input names.
remove_cgroups() {
	local groups group
	mapfile -t groups
	for group in "${groups[@]}"; do
		[ ! -e "$group/cgroup.kill" ] || echo 1 >"$group/cgroup.kill"
	done
	for group in "${groups[@]}"; do
		until_true "the end of $group" find "$group" -depth -type d -delete
	done
}

# own_cgroups mounts every hierarchy afresh, so that its root is this host's cgroup.
own_cgroups() {
	local mounts type point options
	mounts=$(cgroup_mounts)
	umount --recursive --lazy /sys
	mount -t sysfs -o ro sysfs /sys
	mount -t tmpfs -o mode=755 tmpfs /sys/fs/cgroup
	while read -r type point options; do
		mkdir -p "$point"
		mount -t "$type" -o "$options" cgroup "$point"
		[ "$type" = cgroup2 ] || continue
		# Only a cgroup with no process of its own can hand controllers down.
		mkdir "$point/init"
		xargs -n 1 <"$point/cgroup.procs" | while read -r pid; do echo "$pid" >"$point/init/cgroup.procs" || true; done 2>/dev/null
		sed -E 's/\w+/+&/g' "$point/cgroup.controllers" >"$point/cgroup.subtree_control"
	done <<<"$mounts"
}

# seal HOSTNAME gives this host its own /etc, /run and the like, and makes the kernel's settings read-only.
seal() {
	local folder
	[[ $$ == 1 && -z $(ip -oneline address) ]] || die "not in new namespaces"
	own_cgroups
	mount --bind /proc/sys /proc/sys
	mount --bind /proc/sys/net /proc/sys/net
	mount -o remount,bind,ro /proc/sys
	mount --bind /dev/null /dev/kmsg
	umount --lazy /etc 2>/dev/null || true # the control plane's
	for folder in /run /opt /var/lib /var/log; do
		mount -t tmpfs -o mode=755 tmpfs "$folder"
	done
	mkdir -p /run/etc/{upper,work}
	mount -t overlay -o lowerdir=/etc,upperdir=/run/etc/upper,workdir=/run/etc/work overlay /etc
	rm -rf /etc/egressd
	mkdir /etc/egressd
	touch /etc/egressd/cgroup-only /run/sealed
	name_host "$1"
}

name_host() {
	rm -f /etc/{resolv.conf,hosts,machine-id}
	echo 'nameserver 198.51.100.53' >/etc/resolv.conf
	echo "127.0.0.1 localhost $1" >/etc/hosts
	openssl rand -hex 16 >/etc/machine-id
	hostname "$1"
	ip link set lo up
}
