"""The Kubernetes operator for RolloutJobs."""
