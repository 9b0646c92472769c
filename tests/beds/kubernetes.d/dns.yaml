apiVersion: v1
kind: ServiceAccount
metadata: {namespace: kube-system, name: coredns}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: coredns}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}
subjects: [{kind: ServiceAccount, namespace: kube-system, name: coredns}]
---
apiVersion: v1
kind: ConfigMap
metadata: {namespace: kube-system, name: coredns}
data:
  Corefile: |
    . {
      kubernetes cluster.local
      forward . 198.51.100.53
      ready
    }
---
apiVersion: v1
kind: Service
metadata: {namespace: kube-system, name: kube-dns}
spec:
  selector: {app: coredns}
  clusterIP: 10.96.0.10
  ports:
    - {name: udp, protocol: UDP, port: 53}
    - {name: tcp, protocol: TCP, port: 53}
---
apiVersion: apps/v1
kind: Deployment
metadata: {namespace: kube-system, name: coredns}
spec:
  selector:
    matchLabels: {app: coredns}
  template:
    metadata:
      labels: {app: coredns}
    spec:
      nodeSelector: {kubernetes.io/hostname: node1}
      serviceAccountName: coredns
      containers:
        - name: coredns
          image: localhost/tools:bed
          command: [coredns, -conf, /config/Corefile]
          volumeMounts: [{name: config, mountPath: /config}]
          startupProbe: {httpGet: {path: /ready, port: 8181}, periodSeconds: 1, failureThreshold: 600}
      volumes: [{name: config, configMap: {name: coredns}}]
