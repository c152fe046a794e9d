"""Finds out the state of a job: `read` makes the requests, and `state` holds the answers."""
