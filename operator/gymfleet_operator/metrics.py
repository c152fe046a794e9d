"""The operator's Prometheus metrics."""

from prometheus_client import Counter, Gauge, Histogram

RECONCILE_SECONDS = Histogram("gymfleet_reconcile_seconds", "Time of one pass over one job.")
RECONCILE_ERRORS = Counter("gymfleet_reconcile_errors", "Passes that failed, and will be tried again.")
LEADER = Gauge("gymfleet_leader", "Whether this replica is the one that works.")
