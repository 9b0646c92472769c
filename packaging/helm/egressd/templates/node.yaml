apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: egressd
spec:
  selector:
    matchLabels: {{- include "egressd.labels" "node" | nindent 6 }}
  # The new daemon takes the guards over while the old one still answers.
  updateStrategy:
    rollingUpdate: {maxSurge: 10%, maxUnavailable: 0}
  template:
    metadata:
      labels: {{- include "egressd.labels" "node" | nindent 8 }}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
        egressd.io/extra-roots: {{ sha256sum .Values.extraRoots }}
    spec:
      serviceAccountName: egressd-node
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      priorityClassName: system-node-critical
      nodeSelector: {{ toJson (merge (dict "kubernetes.io/os" "linux") .Values.node.nodeSelector) }}
      tolerations: [{operator: Exists}]
      hostPID: true
      terminationGracePeriodSeconds: {{ .Values.node.drainSeconds }}
      containers:
        - name: egressd
          {{- include "egressd.program" . | nindent 10 }}
          args:
            - node
            - --node=$(NODE)
            - --pod=$(POD)
            - --pod-uid=$(POD_UID)
            - --cgroup-only={{ .Values.cgroupOnly }}
          env:
            - {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
          ports: [{name: metrics, containerPort: 9464}]
          startupProbe: {tcpSocket: {port: metrics}, periodSeconds: 1, failureThreshold: 600}
          livenessProbe: {httpGet: {port: metrics, path: /metrics}, timeoutSeconds: 10, failureThreshold: 6}
          resources: {{ toJson .Values.node.resources }}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            seccompProfile: {type: RuntimeDefault}
            # The runtime's profile forbids writing below /sys/fs/bpf, and looking into other containers.
            appArmorProfile: {type: Unconfined}
            seLinuxOptions: {type: spc_t}
            capabilities:
              drop: [ALL]
              add:
                - SYS_ADMIN # load programs, and enter a pod's network namespace
                - NET_ADMIN # attach them, and end connections
                - NET_BIND_SERVICE # listen on a port that the pod cannot take
                - SYS_PTRACE # open the namespaces of other users' processes
          volumeMounts:
            - {name: pins, mountPath: /sys/fs/bpf}
            - {name: cgroups, mountPath: /sys/fs/cgroup, readOnly: true}
            - {name: nri, mountPath: /var/run/nri, readOnly: true}
            - {name: state, mountPath: /run/egressd}
            - {name: settings, mountPath: /etc/egressd}
            - {name: roots, mountPath: /etc/ssl/certs}
            - {name: spool, mountPath: /var/lib/egressd}
            - {name: extra-roots, mountPath: /extra-roots, readOnly: true}
      volumes:
        - {name: pins, hostPath: {path: /sys/fs/bpf, type: Directory}}
        - {name: cgroups, hostPath: {path: /sys/fs/cgroup, type: Directory}}
        - {name: nri, hostPath: {path: /var/run/nri, type: DirectoryOrCreate}}
        - {name: state, hostPath: {path: /run/egressd, type: DirectoryOrCreate}}
        - {name: settings, emptyDir: {}}
        - {name: roots, emptyDir: {}}
        - {name: spool, emptyDir: {}}
        - {name: extra-roots, configMap: {name: egressd-extra-roots}}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: egressd-extra-roots
data:
  roots.pem: {{ quote .Values.extraRoots }}
