# shellcheck shell=bash
# A node: containerd with NRI, runc, kubelet, kube-proxy and a CNI bridge.

# fake_kernel_settings shows kubelet the values that it would otherwise write to this machine's kernel.
fake_kernel_settings() {
	local setting copy
	for setting in kernel/panic=10 kernel/panic_on_oops=1 vm/panic_on_oom=0 vm/overcommit_memory=1 \
		kernel/keys/root_maxbytes=25000000 kernel/keys/root_maxkeys=1000000; do
		copy=$(mktemp -p /run)
		echo "${setting#*=}" >"$copy"
		mount --bind "$copy" "/proc/sys/${setting%=*}"
	done
}

join_network() {
	until_true "a network device" ip link set eth0 up
	ip address add "203.0.113.1$1/24" dev eth0
	ip route add default via 203.0.113.1
	ip route add "10.244.$((3 - $1)).0/24" via "203.0.113.1$((3 - $1))"
	echo 1 | tee /proc/sys/net/ipv4/ip_forward /proc/sys/net/bridge/bridge-nf-call-iptables
	mkdir -p /etc/cni/net.d
	# Nothing is masqueraded, so the program sees which pod a packet came from.
	cat >/etc/cni/net.d/bed.conflist <<-END
		{"name": "bed", "cniVersion": "1.0.0", "plugins": [
			{"type": "bridge", "isDefaultGateway": true, "hairpinMode": true, "ipam": {"type": "host-local", "subnet": "10.244.$1.0/24"}}]}
	END
}

write_node_config() {
	local systemd=false
	[ "$1" = cgroupfs ] || systemd=true
	cat >/run/containerd.toml <<-END
		version = 3
		[plugins.'io.containerd.cri.v1.images'.pinned_images]
		sandbox = 'localhost/pause:bed'
		[plugins.'io.containerd.cri.v1.runtime']
		disable_apparmor = true
		restrict_oom_score_adj = true
		cni.bin_dirs = ['$DEBS/usr/lib/cni']
		containerd.runtimes.runc.options.SystemdCgroup = $systemd
	END
	cat >/run/kubelet.yaml <<-END
		kind: KubeletConfiguration
		apiVersion: kubelet.config.k8s.io/v1beta1
		containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
		cgroupDriver: $1
		clusterDomain: cluster.local
		clusterDNS: [10.96.0.10]
		resolvConf: /etc/resolv.conf
		maxPods: 200
		# Tests run commands in pods through kubelet, also while the API server is away.
		authorization: {mode: AlwaysAllow}
		authentication: {webhook: {enabled: false}, anonymous: {enabled: true}}
		# The rest keeps kubelet from judging or changing the machine below it.
		protectKernelDefaults: true
		failSwapOn: false
		oomScoreAdj: $(</proc/self/oom_score_adj)
		volumePluginDir: /run/flex
		evictionHard: {memory.available: 1Mi}
		imageGCHighThresholdPercent: 100
		crashLoopBackOff: {maxContainerRestartPeriod: 1s}
		featureGates: {KubeletCrashLoopBackOffMax: true}
	END
}

run_node() {
	local image driver=cgroupfs
	if [ -e /run/bed-guest ]; then
		driver=$CGROUP_DRIVER
		name_host "node$1"
	else
		seal "node$1"
		touch "$BED/node$1.sealed"
	fi
	mountpoint --quiet /sys/fs/bpf || mount -t bpf bpf /sys/fs/bpf
	fake_kernel_settings
	mount --make-rshared /
	join_network "$1"
	write_node_config "$driver"
	# As an administrator would add a company's authority to the node's store.
	cat "$BED/cert.pem" >>/etc/ssl/certs/ca-certificates.crt

	keep_running /run/containerd.pid containerd --config /run/containerd.toml
	for image in "$BED"/images/*.tar; do
		until_true "$image" ctr --namespace k8s.io images import "$image"
	done
	until_true "the API server" curl --fail --cacert "$BED/cert.pem" https://203.0.113.1:6443/readyz
	kube-proxy --kubeconfig "$KUBECONFIG" --oom-score-adj "$(</proc/self/oom_score_adj)" --conntrack-max-per-core 0 \
		--conntrack-tcp-timeout-close-wait 0 --conntrack-tcp-timeout-established 0 --iptables-min-sync-period 100ms &
	kubelet --config /run/kubelet.yaml --kubeconfig "$BED/node$1.conf" --node-ip "203.0.113.1$1" &
	wait
}
