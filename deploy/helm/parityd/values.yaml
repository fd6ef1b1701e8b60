# pool: replicas behind a headless service, for clients anywhere in the cluster.
# node: one daemon per node, with a Unix socket and shared memory for that node's pods.
mode: pool

image:
  repository: parityd  # The image built from deploy/Dockerfile.
  tag: ""              # Empty means the chart's appVersion.
  pullPolicy: IfNotPresent
  pullSecrets: []      # Names of secrets.

# As --devices. With "gpu", a pod that loses its GPUs exits and is restarted. "cpu" requests no GPU.
devices: gpu
gpu:
  resource: nvidia.com/gpu
  count: 1

# As --memory. Keep it well under the memory limit; empty means a quarter of that.
memory: 4GiB
resources:
  requests: {cpu: 4, memory: 6Gi}
  limits: {memory: 6Gi}

logLevel: info
extraArgs: []          # Such as --watchdog=10s.
bindAddress: 0.0.0.0   # Includes IPv6.

pool:
  replicas: 3
  port: 7316
  # A secret with tls.crt, tls.key, and the ca.crt that signs client certificates. tls.crt must
  # name the service. A renewed secret is loaded without a restart.
  tlsSecret: ""
  # Serve clients that have no certificate; without tlsSecret, also unencrypted.
  insecure: false
  # Clients find new pods only when they reconnect.
  maxConnectionAge: 5m
  # A stopping pod accepts calls for this long, while its clients move away.
  drainDelaySeconds: 5
  # For both evictions and updates.
  maxUnavailable: 1
  # Extra pods during an update, each of which needs a spare GPU.
  maxSurge: 0

node:
  # The socket's directory on the node. Its owner is changed, so its name must contain "parityd".
  hostPath: /run/parityd
  # Pods that mount the directory and have this group may use the socket.
  group: 7316

metrics:
  port: 9316
  serviceMonitor:
    enabled: false     # Needs the Prometheus Operator.
    interval: 15s
    labels: {}         # For your Prometheus's selector.

# Each list holds NetworkPolicy peers; an empty one admits no traffic. All egress is denied.
networkPolicy:
  enabled: true
  clients:
    - podSelector: {}
  scrapers:
    - podSelector: {}
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}

runtimeClassName: ""   # "nvidia" where that is not the nodes' default runtime.
priorityClassName: ""
supplementalGroups: [] # For AMD and Intel, the nodes' "render" group.
podAnnotations: {}
nodeSelector: {}
affinity: {}
tolerations:
  - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
