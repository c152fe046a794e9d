"""Collects a number of episodes into a dataset and a summary."""
