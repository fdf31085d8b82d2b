# One image holds the operator and the sidecar. Pods that opt in must be able to pull it.
image:
  repository: sluice
  tag: 0.1.0
  pullPolicy: IfNotPresent

# These four values apply to the chart's own pods.
imagePullSecrets: []
nodeSelector: {}
tolerations: []
priorityClassName: ""

# The namespaces that this installation watches. An empty list means all namespaces. With a list, the operator has no
# permission on the workloads or Secrets of any other namespace, and several installations can share a cluster.
watchNamespaces: []

crds:
  # Set this to false in every installation of a cluster except the first.
  enabled: true

# The default way that inbound traffic reaches a sidecar: auto, redirect or renumber. A pod annotation overrides it.
capture: auto

# The CIDRs of proxies whose X-Forwarded-For is trusted. List the ingress, not the whole pod network.
trustedProxies: []

operator:
  replicas: 2
  logLevel: info
  resources:
    requests: {cpu: 20m, memory: 64Mi}
    limits: {memory: 512Mi}

sidecar:
  # Without requests an autoscaler stops working, and without limits a ResourceQuota may reject the pod.
  resources:
    requests: {cpu: 10m, memory: 16Mi}
    limits: {cpu: "1", memory: 512Mi}

monitoring:
  # podMonitor and alerts need the Prometheus Operator's CRDs.
  podMonitor: false
  alerts: false
  # A ConfigMap with the label grafana_dashboard.
  dashboard: false
  # Labels for the three kinds of object above, for a Prometheus that selects by label.
  labels: {}

# The Redis servers that resources use when they name none.
redis:
  # Whether to install the servers for rate limits and locks. They store nothing on disk.
  enabled: true
  # The image needs only sh, redis-server and redis-cli.
  image:
    repository: redis
    tag: 8.2-alpine
    pullPolicy: IfNotPresent
  limits:
    # Above this size, Redis evicts the counters that are closest to expiry.
    maxmemory: 192mb
    resources:
      requests: {cpu: 20m, memory: 64Mi}
      limits: {memory: 320Mi}
  locks:
    # A lock needs a majority of the nodes. The count can be raised while locks are held; see docs/locks.md.
    nodes: 3
    maxmemory: 64mb
    resources:
      requests: {cpu: 10m, memory: 32Mi}
      limits: {memory: 128Mi}
  # The server for Stock and once. It syncs each write to a volume before it replies, and evicts nothing.
  ledger:
    enabled: false
    # Near this size, new stock reservations and idempotency keys are rejected.
    maxmemory: 256mb
    # An upgrade cannot change storage or storageClassName. With no class, the cluster's default is used.
    storage: 1Gi
    storageClassName: ""
    resources:
      requests: {cpu: 20m, memory: 64Mi}
      # An AOF rewrite can use up to twice maxmemory.
      limits: {memory: 640Mi}
