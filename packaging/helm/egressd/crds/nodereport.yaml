apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodereports.egressd.io
spec:
  group: egressd.io
  scope: Namespaced
  names: {kind: NodeReport, plural: nodereports}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Node, type: string, jsonPath: .spec.node}
      schema:
        openAPIV3Schema:
          type: object
          description: What one node's daemon enforces. The daemon writes it, and the policies' status is made from it.
          properties:
            spec:
              type: object
              x-kubernetes-preserve-unknown-fields: true
