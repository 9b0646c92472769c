# egressd cannot guard its own namespace, so a label there would promise what nothing enforces.
{{- $own := lookup "v1" "Namespace" "" .Release.Namespace }}
{{- if eq (dig "metadata" "labels" "egressd.io/guard" "" $own) "on" }}
{{- fail "egressd cannot guard its own namespace: install it with --namespace egressd --create-namespace" }}
{{- end }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: egressd-label
spec:
  matchConstraints:
    objectSelector:
      matchExpressions: [{key: egressd.io/guard, operator: Exists}]
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [namespaces]}
  variables:
    - {name: label, expression: "object.metadata.?labels['egressd.io/guard'].orValue('off')"}
  validations:
    - expression: variables.label in ['on', 'off']
      message: the label egressd.io/guard is either on or off
    - expression: variables.label != 'on' || object.metadata.name != '{{ .Release.Namespace }}'
      message: egressd cannot guard its own namespace
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: egressd-label
spec:
  policyName: egressd-label
  validationActions: [Deny]
