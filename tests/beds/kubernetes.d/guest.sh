# shellcheck shell=bash
# The second node as a guest. Its root is this machine's files, read-only below a layer in memory.

guest_modules='crc32c_generic virtio_pci virtio_net 9pnet_virtio 9p overlay veth br_netfilter tcp_diag udp_diag unix_diag
	nft_compat nft_chain_nat nf_conntrack_netlink ipt_REJECT xt_MASQUERADE xt_addrtype xt_comment xt_conntrack xt_mark xt_nat
	xt_nfacct xt_recent xt_statistic xt_tcpudp'

boot_node() {
	local initrd=$BED/initrd init='/bin/bash /node'
	mkdir -p "$initrd/extra/etc/systemd/system"
	{
		declare -p BED DEBS PATH KUBECONFIG CGROUP_DRIVER
		echo 'mount -t proc proc /proc; mount -t sysfs sysfs /sys; mount -t cgroup2 cgroup2 /sys/fs/cgroup; ln -s /proc/self/fd /dev/fd'
		echo "touch /run/bed-guest; exec ${bed:?} --as-node 2"
	} >"$initrd/extra/node"
	if [ "$CGROUP_DRIVER" = systemd ]; then
		need /lib/systemd/systemd:systemd dbus-daemon:dbus
		init='/lib/systemd/systemd --unit=node.service'
		sed -i /^mount/d "$initrd/extra/node"
		ln -s /dev/null "$initrd/extra/etc/systemd/system/systemd-tmpfiles-setup.service" # it would empty /tmp
		printf '%s\n' '[Unit]' Requires=dbus.service After=dbus.service '[Service]' 'ExecStart=/bin/bash /node' \
			StandardOutput=tty Delegate=yes >"$initrd/extra/etc/systemd/system/node.service"
	fi
	cat >"$initrd/main" <<-END
		mkdir /machine /layer /new
		mount -t 9p -o trans=virtio,ro,cache=loose,msize=512000 machine /machine
		mount -t tmpfs tmpfs /layer
		mkdir /layer/work
		cp -a /extra /layer/upper
		mount -t overlay -o lowerdir=/machine,upperdir=/layer/upper,workdir=/layer/work overlay /new
		for folder in run var/lib var/log; do mount -t tmpfs -o mode=755 tmpfs /new/\$folder; done
		rm -rf /new/etc/egressd /new/.dockerenv
		mount --move /dev /new/dev
		exec switch_root /new $init
	END
	BED_TIMEOUT=3600 boot "$GUEST" "$initrd" "$guest_modules" -no-reboot -m 3G -smp 2 \
		-virtfs local,path=/,mount_tag=machine,security_model=none,readonly=on,multidevs=remap \
		-netdev tap,id=lan,ifname=node2,script=no,downscript=no -device virtio-net-pci,netdev=lan,romfile=
}
