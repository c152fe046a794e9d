"""Looks at a job on a cluster through the Kubernetes API: `gymfleet status` and `gymfleet fetch`."""
