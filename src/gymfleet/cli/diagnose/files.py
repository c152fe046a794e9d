"""Which of the files that an env uses here would be missing in a pod."""

import os
import sys
import sysconfig
from collections.abc import Iterable
from pathlib import Path

from gymfleet.cli.diagnose.findings import Finding
from gymfleet.client.local.layout import LocalSource
from gymfleet.process.user_files import is_installed
from gymfleet.spec import names
from gymfleet.spec.load import Manifest
from gymfleet.wire.placeholder import texts_in

_SHOWN = 5


def check_files(manifest: Manifest, source: LocalSource, used: Iterable[str]) -> Finding:
    """Call it in the simulators' working directory."""
    spec = manifest.job.spec
    named = (os.path.abspath(text) for text in texts_in(spec.env.plain()) if os.path.isfile(text))
    installed = [sysconfig.get_path("scripts"), os.path.join(sys.base_prefix, "lib")]
    if (python := os.environ[names.SIMULATOR_PYTHON_VARIABLE]) != sys.executable:
        # Its own folder, and that of the Python under it.
        installed += [str(place.parents[1]) for place in (Path(python), Path(python).resolve())]
    paths = {Path(path) for path in (*used, *named) if not is_installed(path)}
    own = sorted(path for path in paths if path.is_file() and not any(map(path.is_relative_to, installed)))
    in_source = [path for path in own if path.is_relative_to(source.folder)]
    if spec.source and spec.source.config_map:
        in_source = [path for path in in_source if path.parent == source.folder]  # a ConfigMap has no folders
    missing = [path for path in own if path not in in_source]
    if missing and not spec.image:
        where = "the source" if spec.source else "the manifest's folder, which gymfleet submit sends"
        return Finding(
            "files",
            "warn",
            f"{_listed(missing)} would not reach a cluster; put {'it' if len(missing) == 1 else 'them'} in "
            f"{where}, or build an image and set spec.image",
        )
    if unseen := missing + (in_source if manifest.source_files is None else []):
        named_here = [p.relative_to(source.folder) if p.is_relative_to(source.folder) else p for p in unseen]
        if not (spec.source or missing):
            return Finding(
                "files", "pass", f"gymfleet submit sends {_listed(named_here)}, unless .gitignore names it"
            )
        must = f"the job's image or source must hold {_listed(named_here)}"
        return Finding("files", "pass", f"{must}, which cannot be checked from here")
    return Finding("files", "pass", "it uses only installed packages" + " and its ConfigMap" * bool(own))


def _listed(paths: list[Path]) -> str:
    more = f" and {len(paths) - _SHOWN} more" if len(paths) > _SHOWN else ""
    return ", ".join(map(str, paths[:_SHOWN])) + more
