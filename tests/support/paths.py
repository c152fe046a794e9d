import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"
# Envs and policies that manifests in the tests name.
SAMPLES = ROOT / "tests" / "samples"
GYMFLEET = Path(sys.executable).with_name("gymfleet")
NOT_LINUX = (ROOT / "tests/support/not_linux.py").read_text()
