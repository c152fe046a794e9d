"""Sends a policy to the workers, loads it there, and calls it."""
