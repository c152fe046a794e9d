"""How the operator and the agents log."""

import logging

from pythonjsonlogger.json import JsonFormatter

LOG_FORMATS = ("text", "json")


def start_logging(log_format: str, **always: str) -> None:
    """In JSON, each line also has `always` and its call's `extra`."""
    handler = logging.StreamHandler()
    if log_format == "json":
        renamed = {"levelname": "level", "name": "logger"}
        formatter = JsonFormatter(
            ["levelname", "name", "message"], rename_fields=renamed, static_fields=always, timestamp="time"
        )
        handler.setFormatter(formatter)
    logging.captureWarnings(True)
    logging.basicConfig(
        level=logging.INFO, format="%(asctime)s %(levelname)s %(name)s: %(message)s", handlers=[handler]
    )
