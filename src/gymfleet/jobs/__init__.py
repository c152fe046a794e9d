"""The `collect` or `evaluate` of a manifest."""
