apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: egresspolicies.egressd.io
spec:
  group: egressd.io
  scope: Namespaced
  names: {kind: EgressPolicy, plural: egresspolicies, categories: [egressd]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Status, type: string, jsonPath: ".status.conditions[0].reason"}
        - {name: Pods, type: integer, jsonPath: .status.pods}
        - {name: Nodes, type: integer, jsonPath: .status.nodeCount}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          description: Where the guarded pods of this namespace may connect.
          properties:
            # The webhook checks the keys, so that a mistake gets the same message as in a policy file.
            spec:
              type: object
              description: podSelector, services, and the keys of egressd's policy file.
              x-kubernetes-preserve-unknown-fields: true
            status:
              type: object
              description: Where this generation of the policy is in force.
              x-kubernetes-preserve-unknown-fields: true
