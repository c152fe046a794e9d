"""Runs a job on this machine, with agents and a Ray cluster of its own."""
