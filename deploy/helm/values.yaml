# The image of deploy/Dockerfile, in your registry. It is required.
image: ""
imagePullSecrets: []

# How many groups of three nodes, or 0 for a single node. Read docs/deployment.md before changing it.
groups: 0

# A Secret with the keys password and, for groups, cluster_password. Without one, the chart makes
# random passwords and keeps them over upgrades.
existingSecret: ""
# Whether that Secret has a read_only_password too.
readOnlyPassword: false
# Serve callers without a password, as bloomd's clients need.
allowAnonymous: false

tls:
  # A Secret of type kubernetes.io/tls. Its certificate must name the Service NAME.NAMESPACE.svc.DOMAIN,
  # and for groups *.NAME-nodes.NAMESPACE.svc.DOMAIN too.
  secret: ""
  # Whether nodes check each other against that Secret's ca.crt.
  ca: false

# Further settings of docs/configuration.md, such as `default_prob: 0.001`.
settings: {}

# max_memory follows the memory limit.
resources:
  requests:
    cpu: 1
    memory: 2Gi
  limits:
    memory: 2Gi

# Each node's volume, which must honour fsync.
storage:
  size: 10Gi
  className: ""

# Whether a group's nodes are required to be on different machines, or only preferred to.
antiAffinity: required
nodeSelector: {}
tolerations: []
podAnnotations: {}

clusterDomain: cluster.local
# Whether pods are reached over IPv6.
ipv6: false
