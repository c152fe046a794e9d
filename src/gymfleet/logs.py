"""How the operator and the agents log."""

import logging

from pythonjsonlogger.core import RESERVED_ATTRS
from pythonjsonlogger.json import JsonFormatter

LOG_FORMATS = ("text", "json")


def start_logging(log_format: str, **always: str) -> None:
    """In JSON, each line also has `always` and its call's `extra`."""
    handler = logging.StreamHandler()
    if log_format == "json":
        renamed = {"levelname": "level", "name": "logger"}
        formatter = JsonFormatter(
            ["levelname", "name", "message"],
            rename_fields=renamed,
            static_fields=always,
            timestamp="time",
            # kopf attaches its settings, which cannot be written out.
            reserved_attrs=[*RESERVED_ATTRS, "settings"],
        )
        handler.setFormatter(formatter)
    logging.captureWarnings(True)
    logging.basicConfig(
        level=logging.INFO, format="%(asctime)s %(levelname)s %(name)s: %(message)s", handlers=[handler]
    )
