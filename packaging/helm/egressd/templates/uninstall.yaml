# Guards outlive their daemon, so the nodes remove them only while they see this Job run.
apiVersion: batch/v1
kind: Job
metadata:
  name: egressd-uninstall
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 0
  activeDeadlineSeconds: 240
  template:
    spec:
      {{- include "egressd.controllerPod" . | nindent 6 }}
      restartPolicy: Never
      containers:
        - name: egressd
          {{- include "egressd.program" . | nindent 10 }}
          args: [uninstall]
          {{- include "egressd.unprivileged" . | nindent 10 }}
