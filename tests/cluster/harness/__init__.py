"""A real one-node Kubernetes for the tests, with no Docker, no registry and no route out."""
