"""Runs a policy on the workers. A plan says what to run, and runners step it into a sink."""
