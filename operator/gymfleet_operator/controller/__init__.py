"""Decides when a job gets a pass, and runs it. Only this package writes to the cluster."""
