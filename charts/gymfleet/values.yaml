# No image is published. These names are what `make images` builds; after `make push`, set your own.
operator:
  image:
    repository: localhost/gymfleet-operator
    # Empty means the chart's appVersion.
    tag: ""
  # One works, and the others stand by.
  replicas: 1
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 512Mi}
  nodeSelector: {}
  tolerations: []

# For jobs that set no spec.image. A job keeps the image that it was created with.
worker:
  image:
    repository: localhost/gymfleet-worker
    tag: ""

# [{name: ...}], for the operator and for every job's pods. Each job's namespace needs these Secrets too.
imagePullSecrets: []

# Each takes `resources` and `podTemplate`, as a job does. A job keeps those that it was created with.
jobDefaults:
  worker: {}
  head: {}
  driver: {}
  policy: {}  # shared policies and policy servers

# The operator gets rights in these alone. Empty means all.
watchNamespaces: []

# Add RolloutJobs to the built-in roles view, edit and admin.
userRoles: true

# Leave the user and the group of jobs' pods to the cluster. On OpenShift that is so in any case.
assignedUserIds: false

# text or json, for the operator and for the agents of new jobs.
logFormat: text

# Gives each job a NetworkPolicy. Both lists hold NetworkPolicy peers.
networkPolicy:
  enabled: false
  # They may reach every port of a job. By default, pods with this label in the job's namespace.
  clients:
    - podSelector:
        matchLabels: {gymfleet.dev/client: "true"}
  # They may read state and metrics, as the operator does.
  monitors: []

# Needs the Prometheus Operator's CRDs.
podMonitor:
  enabled: false
  labels: {}

# A ConfigMap with a Grafana dashboard. The label is the one that Grafana's sidecar looks for.
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}

crds:
  install: true
  # Removing the CRD deletes every RolloutJob, so by default `helm uninstall` leaves it.
  keep: true
