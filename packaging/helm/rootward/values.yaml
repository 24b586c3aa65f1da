image:
  # Where you have pushed the image of `cargo xtask package`. There is no default, since a bare name
  # would be pulled from a public registry and run with every privilege.
  repository: ""
  # The chart's version, unless it is set.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Collectors, with the keys of the agent's [[push]] tables. Without one, each node keeps only its history.
push: []
#  - kind: pyroscope
#    url: http://pyroscope.monitoring:4040
#    token_file: /etc/rootward/secrets/token

# A Secret whose keys become files in /etc/rootward/secrets.
secretName: ""

# The first of these labels that a sample has is its service_name. Others go by their unit or process.
serviceNameFrom: [workload]

# The keys of pod labels to put on samples: app.kubernetes.io/version becomes label_app_kubernetes_io_version.
samplePodLabels: []

# Any other settings of the agent, as TOML.
config: ""
#  events = ["cpu", "wait"]
#  [labels]
#  cluster = "production"

http:
  # A key of the Secret. With it the agent serves metrics and profiles on the pod's address to those
  # who send that token, and has a liveness probe. Without it, it listens on the pod's loopback only.
  tokenKey: ""

# The node's folder for the history and the spool. They outlive the pod, and `helm uninstall`.
stateDir: /var/lib/rootward

resources:
  requests:
    cpu: 20m
    memory: 160Mi
  limits:
    memory: 1Gi

env: []
nodeSelector: {}
tolerations:
  - operator: Exists
priorityClassName: ""
podAnnotations: {}
