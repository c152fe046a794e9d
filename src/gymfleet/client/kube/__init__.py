"""Reads a job through the Kubernetes API: its status, its Ray head, and its results."""
