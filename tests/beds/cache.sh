# shellcheck shell=bash
# Builds the beds' large parts once and keeps them outside the checkout.
# Sourced by the scripts beside it.

cache=${EGRESSD_BEDS:-/var/tmp/egressd-beds}

die() {
	echo "${0##*/}: $*" >&2
	exit 125
}

# need COMMAND:PACKAGE... stops at the first command that is missing.
need() {
	local pair
	for pair; do
		command -v "${pair%%:*}" >/dev/null || die "${pair%%:*} is missing: apt-get install ${pair##*:}"
	done
}

# cached NAME BUILDER [ARG...] prints the path of NAME, first calling BUILDER PATH ARG... if it is absent.
# The path carries a digest of the builder and its arguments, so a changed recipe is built afresh.
cached() {
	local name=$1 builder=$2 path
	shift 2
	path=$cache/$name-$({ declare -f "$builder" && echo "$@"; } | sha256sum | cut -c-12)
	mkdir -p "$cache"
	(
		flock 9
		[ ! -e "$path" ] || exit 0
		echo "${0##*/}: building $path (log: $path.log)" >&2
		rm -rf --one-file-system "$path.new"
		trap 'tail -n 20 "$path.log" >&2' EXIT
		("$builder" "$path.new" "$@") >"$path.log" 2>&1
		mv "$path.new" "$path"
		trap - EXIT
	) 9>"$cache/$name.lock"
	echo "$path"
}

# build_kernel DIR SERIES unpacks Debian's newest kernel of a series such as 6.12.
build_kernel() {
	local dir=$1 package
	package=$(apt-cache search --names-only "^linux-image-${2//./\\.}\\.[0-9]+[-+][a-z0-9]+-amd64\$" | cut -d' ' -f1 | sort -V | tail -n 1)
	[ -n "$package" ] || die "apt offers no Linux $2: use Debian 12 with its security archive, after apt-get update"
	mkdir "$dir"
	cd "$dir" || exit
	apt-get download "$package"
	dpkg-deb --extract ./*.deb .
	rm ./*.deb
	mv boot/vmlinuz-* vmlinuz
}

# build_arm64 DIR SERIES is build_kernel for arm64, with busybox. It leaves this machine's apt as it is.
build_arm64() {
	local dir=$1 package deb
	local apt=(-o APT::Architecture=arm64 -o APT::Architectures=arm64 -o "Dir::State=$dir/apt" -o "Dir::Cache=$dir/apt" -o Dir::State::status=/dev/null)
	mkdir -p "$dir/apt/lists/partial"
	cd "$dir" || exit
	apt-get "${apt[@]}" update
	package=$(apt-cache "${apt[@]}" search --names-only "^linux-image-${2//./\\.}\\.[0-9]+[-+][a-z0-9]+-arm64\$" | cut -d' ' -f1 | sort -V | tail -n 1)
	[ -n "$package" ] || die "apt offers no Linux $2 for arm64"
	apt-get "${apt[@]}" download "$package" busybox-static
	for deb in ./*.deb; do
		dpkg-deb --extract "$deb" .
	done
	rm -r ./*.deb apt
	mv boot/vmlinuz-* vmlinuz
}

# build_root DIR PACKAGE... makes a Debian system of this machine's release, from apt's own mirror.
build_root() {
	local dir=$1 release mirror
	shift
	release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
	# shellcheck disable=SC2016 # apt expands it
	mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' "Codename: $release" | sed -n 1p)
	[ -n "$mirror" ] || die "apt knows no Debian mirror for $release: run apt-get update"
	unshare --mount debootstrap --variant=minbase "$release" "$dir" "$mirror"

	# debootstrap cannot resolve alternatives, so this machine's apt picks the rest.
	mkdir -p "$dir/incoming/partial"
	apt-get install --yes --download-only --no-install-recommends -o Debug::NoLocking=true \
		-o Dir::State::status="$dir/var/lib/dpkg/status" -o Dir::Cache::archives="$dir/incoming" "$@"
	install -m 755 <(printf '#!/bin/sh\nexit 101\n') "$dir/usr/sbin/policy-rc.d"
	unshare --mount --net --pid --fork --mount-proc="$dir/proc" chroot "$dir" sh -ec '
		export DEBIAN_FRONTEND=noninteractive
		dpkg --force-unsafe-io --force-depends --unpack /incoming/*.deb
		dpkg --force-unsafe-io --configure --pending
		systemctl disable docker.service docker.socket containerd.service
		systemctl mask getty.target timers.target podman-restart.service podman-auto-update.service'
	rm -r "$dir/incoming" "$dir/usr/sbin/policy-rc.d" "$dir"/var/cache/apt/archives/*.deb
	echo bed >"$dir/etc/hostname"
	printf '127.0.0.1 localhost bed\n::1 localhost\n' >"$dir/etc/hosts"
}

# build_disk FILE ROOT makes an ext4 image of a root folder.
build_disk() {
	mke2fs -q -t ext4 -d "$2" "$1" 3G
}

kernel() {
	need apt-get:apt dpkg-deb:dpkg
	cached "linux-$1" build_kernel "$1"
}

root() {
	need debootstrap:debootstrap
	cached root build_root \
		systemd systemd-sysv dbus dbus-user-session libpam-systemd systemd-resolved libnss-resolve \
		sudo curl iproute2 procps bpftool strace make git rpm man-db bash-completion busybox-static \
		docker.io podman runc crun netavark aardvark-dns iptables uidmap slirp4netns fuse-overlayfs
}

disk() {
	local from
	need mke2fs:e2fsprogs
	from=$(root)
	cached disk build_disk "$from"
}
