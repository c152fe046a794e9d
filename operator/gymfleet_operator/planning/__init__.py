"""Decides what to change. Observed state in, actions out, no API call."""
