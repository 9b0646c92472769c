# shellcheck shell=bash
# The programs that make up the Kubernetes bed. Sourced after cache.sh.

# build_conda DIR PACKAGE... unpacks packages of conda-forge. Only programs that do not
# depend on their install path are used, since the cache renames the folder.
build_conda() {
	local dir=$1
	shift
	command -v micromamba >/dev/null ||
		die "micromamba is missing: install it from the mamba project. It fetches Kubernetes, etcd, CoreDNS and Helm."
	micromamba create --yes --quiet --prefix "$dir" --channel conda-forge "$@"
}

# build_debs DIR PACKAGE... unpacks Debian packages without installing them.
build_debs() {
	local dir=$1 file
	shift
	mkdir "$dir"
	cd "$dir" || exit
	apt-get -o APT::Sandbox::User=root download "$@"
	for file in ./*.deb; do
		dpkg-deb --extract "$file" .
		rm "$file"
	done
}

# build_containerd DIR DIGEST compiles the tools of the module beside this file, because Debian 12's
# containerd has no NRI. DIGEST is that module's, so that a new version is built afresh.
# shellcheck disable=SC2154 # the bed sets parts
build_containerd() {
	CGO_ENABLED=0 go -C "$parts/containerd" build -tags no_btrfs,no_devmapper,no_zfs -ldflags '-s -w' -o "$1/" tool
}

# Later kubelets refuse to run where the controllers are on cgroup v1.
kubernetes_programs() { cached kubernetes build_conda kubernetes-server=1.34.3 kubernetes-client=1.34.3 etcd kubernetes-helm; }
coredns_programs() { cached coredns build_conda coredns; }
debian_programs() { cached node-debs build_debs runc containernetworking-plugins busybox-static; }
containerd_programs() { cached containerd build_containerd "$(sha256sum <"$parts/containerd/go.mod")"; }

# build_images DIR DEBS COREDNS makes the images that every cluster has.
build_images() {
	local dir=$1 pack=${parts:?}/../../../scripts/pack-image root=$1/root library
	mkdir -p "$root"/{etc,usr/bin}
	install -d -m 1777 "$root/tmp"
	ln -s usr/bin "$root/bin"
	cp "$2/bin/busybox" "$root/usr/bin/"
	chroot "$root" /usr/bin/busybox --install -s /usr/bin
	cp /usr/bin/{curl,getent} "$3/bin/coredns" "$root/usr/bin/"
	for library in $(ldd "$root"/usr/bin/{curl,getent,coredns} | grep -oP '\s\K/\S+'); do
		install -D "$library" "$root$library"
	done
	"$pack" "$root" localhost/tools:bed amd64 "$dir/tools.tar"

	mkdir -p "$dir/pause/usr/bin"
	cp "$2/bin/busybox" "$dir/pause/usr/bin/sleep"
	"$pack" "$dir/pause" localhost/pause:bed amd64 "$dir/pause.tar" sleep 365d
	rm -r "$root" "$dir/pause"
}

bed_images() {
	local debs dns
	debs=$(debian_programs)
	dns=$(coredns_programs)
	cached kubernetes-images build_images "$debs" "$dns"
}
