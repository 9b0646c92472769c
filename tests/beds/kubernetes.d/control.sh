# shellcheck shell=bash
# The control plane, at 203.0.113.1. Node N is 203.0.113.1N, and its pods are 10.244.N.0/24.

# write_account NAME USER GROUP writes NAME.conf, with a new token.
write_account() {
	local token
	token=$(openssl rand -hex 16)
	echo "$token,$2,$2,$3" >>"$BED/tokens.csv"
	cat >"$BED/$1.conf" <<-END
		apiVersion: v1
		kind: Config
		clusters: [{name: bed, cluster: {server: "https://203.0.113.1:6443", certificate-authority: $BED/cert.pem}}]
		users: [{name: $1, user: {token: "$token"}}]
		contexts: [{name: $1, context: {cluster: bed, user: $1}}]
		current-context: $1
	END
}

write_credentials() {
	local names=IP:203.0.113.1,IP:10.96.0.1,DNS:kubernetes.default.svc,DNS:good.example,DNS:evil.example,DNS:api.example
	openssl ecparam -genkey -noout -name prime256v1 -out "$BED/key.pem"
	openssl req -new -x509 -days 2 -key "$BED/key.pem" -subj /CN=bed -addext "subjectAltName=$names" -out "$BED/cert.pem"
	write_account admin admin system:masters
	write_account node1 system:node:node1 system:nodes
	write_account node2 system:node:node2 system:nodes
}

start_api_server() {
	keep_running "$BED/api.pid" kube-apiserver --advertise-address 203.0.113.1 --service-cluster-ip-range 10.96.0.0/16 --etcd-servers http://127.0.0.1:2379 \
		--tls-cert-file "$BED/cert.pem" --tls-private-key-file "$BED/key.pem" --token-auth-file "$BED/tokens.csv" \
		--service-account-issuer bed --service-account-key-file "$BED/key.pem" --service-account-signing-key-file "$BED/key.pem" \
		--authorization-mode Node,RBAC --enable-admission-plugins NodeRestriction --allow-privileged \
		--kubelet-preferred-address-types InternalIP --enable-aggregator-routing \
		--feature-gates SizeBasedListCostEstimate=false # which this etcd is too old for
}

start_node() {
	local init
	if [[ $1 == 2 && -n $GUEST ]]; then
		ip tuntap add node2 mode tap
		boot_node &
	else
		new_host "node$1" --as-node "$1" &
		until_true "node $1" test -e "$BED/node$1.sealed"
		init=$(pgrep --full --oldest -- "bash .* --as-node $1")
		ip link add "node$1" type veth peer name eth0 netns "$init"
	fi
	ip link set "node$1" master lan up
	ip route add "10.244.$1.0/24" via "203.0.113.1$1"
}

run_control_plane() {
	seal control
	ip link add lan up type bridge
	ip address add 203.0.113.1/24 dev lan
	ip address add 198.51.100.1/24 dev lo
	write_credentials

	etcd --data-dir /var/lib/etcd --unsafe-no-fsync >"$BED/log/etcd" 2>&1 &
	start_api_server >"$BED/log/api" 2>&1
	start_node 1 >"$BED/log/node1" 2>&1 </dev/null
	start_node 2 >"$BED/log/node2" 2>&1 </dev/null
	until_true "the API server" curl --fail --cacert "$BED/cert.pem" https://203.0.113.1:6443/readyz
	kube-controller-manager --kubeconfig "$KUBECONFIG" --secure-port 0 --leader-elect=false --root-ca-file "$BED/cert.pem" \
		--service-account-private-key-file "$BED/key.pem" --flex-volume-plugin-dir /run/flex --kube-api-qps 200 \
		--node-monitor-grace-period 10m >"$BED/log/controllers" 2>&1 &
	kube-scheduler --kubeconfig "$KUBECONFIG" --secure-port 0 --leader-elect=false >"$BED/log/scheduler" 2>&1 &

	kubectl create --filename "${parts:?}/dns.yaml" >/dev/null
	until_true "the nodes" kubectl wait --for condition=Ready node/node1 node/node2
	until_true "the cluster's DNS" kubectl rollout status --namespace kube-system deployment/coredns
	"$@"
}
