# shellcheck shell=bash
# Boots a Debian kernel under QEMU with no network device. Sourced after cache.sh.
# In the guest, ttyS0 is standard output and ttyS1 takes the exit status.
# BED_ARCH=arm64 boots that kernel, for programs that were built for it.
# With BED_COUNT set, the guest's clock counts instructions.
# BED_APPEND adds to the kernel's command line. With egressd.machine-hooks there, labs and beds in
# the guest go without /etc/egressd/cgroup-only.

# add_module KERNEL INITRD NAME adds a module after those that it needs. Built-in modules have no file.
add_module() {
	local file copy=$2/modules/$3.ko needed
	file=$(find "$1" -name "${3//[-_]/[-_]}.ko*" -print -quit)
	[[ -n $file && ! -e $copy ]] || return 0
	xz --decompress --force --stdout "$file" >"$copy"
	for needed in $(grep --text --null-data --max-count=1 '^depends=' "$copy" | cut -d= -f2 | tr ',\0' '  '); do
		add_module "$1" "$2" "$needed"
	done
	echo "insmod /modules/$3.ko" >>"$2/modules/load"
}

# boot SERIES INITRD MODULES [QEMU ARG...] runs INITRD/main as PID 1, with busybox and the modules
# loaded, and returns the status that the guest reported.
boot() {
	local series=$1 initrd=$2 modules=$3 linux module status
	shift 3
	# QEMU 7.2 can leave garbage in the flags after cmpxchg16b, and an interrupt there panics the guest.
	local machine=(qemu-system-x86_64 -cpu 'max,-cx16' -serial stdio -serial "file:$initrd.status") console=ttyS0 busybox
	if [ "${BED_ARCH:-amd64}" = arm64 ]; then
		# The board has one serial port. The status goes out through a second, on PCI.
		machine=(qemu-system-aarch64 -machine virt -cpu cortex-a72 -serial stdio -chardev "file,id=status,path=$initrd.status" -device 'pci-serial,chardev=status')
		need qemu-system-aarch64:qemu-system-arm
		linux=$(cached "linux-arm64-$series" build_arm64 "$series")
		console=ttyAMA0 busybox=$linux/bin/busybox
	else
		need qemu-system-x86_64:qemu-system-x86 busybox:busybox-static
		linux=$(kernel "$series") busybox=$(command -v busybox)
	fi
	need cpio:cpio xz:xz-utils
	mkdir -p "$initrd"/{bin,dev,etc,modules,proc,run,sys,tmp}
	cp "$busybox" "$initrd/bin/"
	for module in $modules; do
		add_module "$linux" "$initrd" "$module"
	done
	install -m 755 /dev/stdin "$initrd/init" <<-'END'
		#!/bin/busybox sh
		/bin/busybox --install -s /bin
		export PATH=/bin
		mount -t proc proc /proc
		mount -t sysfs sysfs /sys
		mount -t devtmpfs dev /dev
		[ "$(uname -m)" != aarch64 ] || ln -sf ttyS0 /dev/ttyS1
		. /modules/load
		exec sh /main
	END
	(cd "$initrd" && find . | cpio --create --format=newc --quiet) >"$initrd.cpio"

	timeout --foreground "${BED_TIMEOUT:-600}" "${machine[@]}" -accel "${BED_ACCEL:-tcg}" -m 2G ${BED_COUNT:+-icount shift=0} \
		-nodefaults -display none -nic none \
		-kernel "$linux/vmlinuz" -initrd "$initrd.cpio" \
		-append "console=$console quiet loglevel=1 panic=-1 no_timer_check mitigations=off cryptomgr.notests systemd.show_status=0 ${BED_APPEND:-}" \
		"$@" </dev/null | sed --unbuffered 's/\r$//; /] reboot: /d' ||
		die "QEMU failed, or ran past BED_TIMEOUT (${BED_TIMEOUT:-600} s)"
	status=$(tr -dc 0-9 <"$initrd.status")
	[ -n "$status" ] || die "Linux $series stopped before the program ended"
	return "$status"
}
