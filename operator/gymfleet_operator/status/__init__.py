"""Says how a job is doing. Observed state in, status and Events out, no API call."""
