# Neither account can read a Secret, or change a pod. Whoever owns a Secret grants it to egressd-node by name.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: egressd-node
rules:
  - {apiGroups: [""], resources: [namespaces, pods], verbs: [list, watch]}
  - {apiGroups: [egressd.io], resources: [egresspolicies, clusteregresspolicies], verbs: [list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: egressd-node
rules:
  - {apiGroups: [egressd.io], resources: [nodereports], verbs: [create, patch]}
  - {apiGroups: [batch], resources: [jobs], resourceNames: [egressd-uninstall], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: egressd-controller
rules:
  - {apiGroups: [egressd.io], resources: [egresspolicies, clusteregresspolicies], verbs: [list, watch]}
  - {apiGroups: [egressd.io], resources: [egresspolicies/status, clusteregresspolicies/status], verbs: [patch]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: egressd-controller
rules:
  - {apiGroups: [egressd.io], resources: [nodereports], verbs: [list, watch]}
{{- range $account := list "egressd-node" "egressd-controller" }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $account }}
{{- range $role := list "Role" "ClusterRole" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $role }}Binding
metadata:
  name: {{ $account }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $role }}, name: {{ $account }}}
subjects: [{kind: ServiceAccount, namespace: {{ quote $.Release.Namespace }}, name: {{ $account }}}]
{{- end }}
{{- end }}
---
# Those who may view a namespace see its policies. Who may write them is the administrator's choice.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: egressd-view
  labels:
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - {apiGroups: [egressd.io], resources: [egresspolicies], verbs: [get, list, watch]}
