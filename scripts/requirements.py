"""Prints the requirements in ./pyproject.toml, for an image to install before it gets the source."""

import argparse
import tomllib
from pathlib import Path

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("extras", help="comma-separated; may be empty")
parser.add_argument("--only", action="store_true", help="leave out the package's own dependencies")
arguments = parser.parse_args()

project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
extras = project["optional-dependencies"]
requirements = [] if arguments.only else project["dependencies"]
for name in arguments.extras.replace(",", " ").split():
    if name not in extras:
        parser.error(f"there is no extra named {name}; choose from {', '.join(extras)}")
    requirements += extras[name]
print("\n".join(requirements))
