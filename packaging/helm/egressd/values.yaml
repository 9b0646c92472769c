# `make image` builds this image. Push it to a registry that the nodes can pull from without a pull
# secret, or keep IfNotPresent: every guarded pod starts with a container from it.
image:
  repository: localhost/egressd
  tag: dev
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Load no machine-wide hooks. A node that has /etc/egressd/cgroup-only is treated so in any case.
cgroupOnly: false

clusterDomain: cluster.local

# The runtime classes, and their handlers, that guarded pods may ask for. List only those whose
# containers use the node's own network stack: never gVisor or Kata.
runtimes: [runc, crun, nvidia]

# Authorities, in PEM, that inspected servers may also be signed by, besides those that the node trusts.
extraRoots: ""

node:
  # How long a replaced daemon goes on carrying its plain HTTP and inspected connections.
  drainSeconds: 120
  nodeSelector: {}
  # The runtime waits for the daemon at each start of a container, so give it no CPU limit.
  resources:
    requests: {cpu: 100m, memory: 128Mi}

controller:
  replicas: 2
  nodeSelector: {}
  tolerations: []
  resources:
    requests: {cpu: 20m, memory: 64Mi}
