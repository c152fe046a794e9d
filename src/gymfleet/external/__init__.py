"""Simulators that call in: the gateway that each worker runs, and a client for it."""

from gymfleet.external.client import ExternalError, PolicyClient

__all__ = ["ExternalError", "PolicyClient"]
