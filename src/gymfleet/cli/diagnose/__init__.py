"""Tries an env on this machine, without Ray: `gymfleet check` and `gymfleet replay`."""
