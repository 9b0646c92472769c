apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clusteregresspolicies.egressd.io
spec:
  group: egressd.io
  scope: Cluster
  names: {kind: ClusterEgressPolicy, plural: clusteregresspolicies, categories: [egressd]}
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
          description: The administrator's policy for guarded pods, which wins over a namespace's.
          properties:
            # The webhook checks the keys, so that a mistake gets the same message as in a policy file.
            spec:
              type: object
              description: namespaceSelector, podSelector, services, and the keys of egressd's managed.toml.
              x-kubernetes-preserve-unknown-fields: true
            status:
              type: object
              description: Where this generation of the policy is in force.
              x-kubernetes-preserve-unknown-fields: true
