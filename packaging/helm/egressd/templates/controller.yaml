{{- /* The certificate is made once. An upgrade keeps it, so that old and new replicas are both trusted. */}}
{{- $tls := (lookup "v1" "Secret" .Release.Namespace "egressd-webhooks").data }}
{{- if not $tls }}
{{- $host := printf "egressd.%s.svc" .Release.Namespace }}
{{- $made := genSelfSignedCert $host nil (list $host) 36500 }}
{{- $tls = dict "tls.crt" (b64enc $made.Cert) "tls.key" (b64enc $made.Key) }}
{{- end }}
{{- $client := dict "namespace" .Release.Namespace "certificate" (get $tls "tls.crt") }}

{{- define "egressd.webhook" -}}
name: {{ .path }}.egressd.io
admissionReviewVersions: [v1]
sideEffects: None
failurePolicy: Fail
clientConfig:
  caBundle: {{ .certificate }}
  service: {namespace: {{ quote .namespace }}, name: egressd, path: /{{ .path }}}
{{- end }}

{{- define "egressd.guardedPods" -}}
namespaceSelector:
  matchExpressions:
    - {key: egressd.io/guard, operator: In, values: ["on"]}
    - {key: kubernetes.io/metadata.name, operator: NotIn, values: [{{ quote .Release.Namespace }}]}
rules:
  - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/ephemeralcontainers]}
{{- end }}
apiVersion: v1
kind: Secret
metadata:
  name: egressd-webhooks
type: kubernetes.io/tls
data: {{ toJson $tls }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: egressd
webhooks:
  - {{ include "egressd.webhook" (set $client "path" "prepare-pod") | nindent 4 | trim }}
    {{- include "egressd.guardedPods" . | nindent 4 }}
    reinvocationPolicy: IfNeeded
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: egressd
webhooks:
  - {{ include "egressd.webhook" (set $client "path" "check-pod") | nindent 4 | trim }}
    {{- include "egressd.guardedPods" . | nindent 4 }}
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods]}
    # Labels and finalizers can change while the controller is down.
    matchConditions:
      - name: containers-change
        expression: >-
          oldObject == null || object.spec.?initContainers != oldObject.spec.?initContainers ||
          object.spec.?ephemeralContainers != oldObject.spec.?ephemeralContainers
  - {{ include "egressd.webhook" (set $client "path" "check-policy") | nindent 4 | trim }}
    rules:
      - {apiGroups: [egressd.io], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [egresspolicies, clusteregresspolicies]}
    matchConditions:
      - name: spec-changes
        expression: oldObject == null || object.?spec != oldObject.?spec
---
apiVersion: v1
kind: Service
metadata:
  name: egressd
spec:
  selector: {{- include "egressd.labels" "controller" | nindent 4 }}
  ports: [{port: 443, targetPort: webhooks}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: egressd-controller
spec:
  replicas: {{ .Values.controller.replicas }}
  selector:
    matchLabels: {{- include "egressd.labels" "controller" | nindent 6 }}
  template:
    metadata:
      labels: {{- include "egressd.labels" "controller" | nindent 8 }}
      annotations:
        egressd.io/certificate: {{ sha256sum $client.certificate }}
    spec:
      {{- include "egressd.controllerPod" . | nindent 6 }}
      priorityClassName: system-cluster-critical
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "egressd.labels" "controller" | nindent 14 }}
      containers:
        - name: egressd
          {{- include "egressd.program" . | nindent 10 }}
          args:
            - controller
            - --image={{ include "egressd.image" . }}
            - --image-pull-policy={{ .Values.image.pullPolicy }}
          ports: [{name: webhooks, containerPort: 8443}]
          startupProbe: {httpGet: {scheme: HTTPS, port: webhooks, path: /ready}, periodSeconds: 1, failureThreshold: 120}
          resources: {{ toJson .Values.controller.resources }}
          {{- include "egressd.unprivileged" . | nindent 10 }}
          volumeMounts: [{name: tls, mountPath: /tls, readOnly: true}]
      volumes: [{name: tls, secret: {secretName: egressd-webhooks}}]
