"""Installs garage into this Python, beside a current Ray and numpy. Arguments go to pip.

Its last release pins packages that no longer install, and its samplers import TensorFlow for one class that
only TensorFlow trainers use. Install torch and gymfleet's `rllib` extra first, for what else it imports.
"""

import importlib
import importlib.util
import subprocess
import sys
from pathlib import Path

PACKAGES = [
    "garage==2021.3.0",
    "akro==0.0.8",
    "cma==4.6.0",
    "dowel==0.0.4",
    "gym==0.26.2",
    "gym-notices==0.1.0",
    "setproctitle==1.3.8",
    "tabulate==0.10.0",
]

PIP = [sys.executable, "-m", "pip", "install", *sys.argv[1:]]

subprocess.run([*PIP, "matplotlib"], check=True)
subprocess.run([*PIP, "--no-deps", *PACKAGES], check=True)
importlib.invalidate_caches()
garage = importlib.util.find_spec("garage")
assert garage
assert garage.origin
# Every Trainer's logging goes through a name that numpy 2 has dropped.
experiment = Path(garage.origin).parent / "experiment/experiment.py"
experiment.write_text(experiment.read_text().replace("np.bool8", "np.bool_"))
if not importlib.util.find_spec("tensorflow"):
    branch = Path(garage.origin).with_name("tf")
    (branch / "__init__.py").write_text("")
    (branch / "samplers/__init__.py").write_text("TFWorkerClassWrapper = None\n")
