{{- define "egressd.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag }}
{{- end }}

{{- define "egressd.labels" -}}
app.kubernetes.io/name: egressd
app.kubernetes.io/component: {{ . }}
{{- end }}

{{/* The start of each container: its image, and the flags that every command takes. */}}
{{- define "egressd.program" -}}
image: {{ include "egressd.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
command:
  - egressd-kube
  - --namespace={{ .Release.Namespace }}
  - --cluster-domain={{ .Values.clusterDomain }}
  - --runtimes={{ join "," .Values.runtimes }}
{{- end }}

{{- define "egressd.unprivileged" -}}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "egressd.controllerPod" -}}
serviceAccountName: egressd-controller
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
nodeSelector: {{ toJson (merge (dict "kubernetes.io/os" "linux") .Values.controller.nodeSelector) }}
tolerations: {{ toJson .Values.controller.tolerations }}
{{- end }}
