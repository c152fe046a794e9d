"""The machine's own list of EGL drivers does not decide what a mode draws with."""

import json
import os
import subprocess
import sys

import pytest

from gymfleet.simulator.rendering.devices import VENDOR_FILES

_SET_UP = """
import contextlib, sys
from gymfleet.simulator.rendering import devices, modes
from gymfleet.wire.messages import Recipe
with contextlib.suppress(devices.RecipeError):  # this machine may have no GPU
    modes.set_up(Recipe("gymnasium", "CartPole-v1", rendering_mode=sys.argv[1]))
print(any(device.is_software for device in devices.ask("egl")[0]))
"""


@pytest.mark.parametrize(
    ("mode", "listed", "finds_mesa"),
    [("egl", "libEGL_nvidia.so.0", True), ("gpu", "libEGL_mesa.so.0", False)],
)
def test_only_mode_egl_finds_mesa_whichever_driver_the_machine_lists(mode, listed, finds_mesa, tmp_path):
    vendor = tmp_path / "vendor.json"
    vendor.write_text(json.dumps({"file_format_version": "1.0.0", "ICD": {"library_path": listed}}))
    environment = os.environ | {VENDOR_FILES: str(vendor)}
    answer = subprocess.check_output([sys.executable, "-c", _SET_UP, mode], env=environment, text=True)
    assert answer.strip() == str(finds_mesa)
