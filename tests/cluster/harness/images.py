"""Builds the project's real Dockerfile with buildah, on a base made here, since no registry is assumed."""

import importlib.metadata
import shutil
import subprocess
import sys
from pathlib import Path

from tests.cluster.harness.layout import CACHE, LOGS, PAUSE_IMAGE
from tests.support.paths import ROOT

_BUILDAH = ["buildah", f"--root={CACHE}/images", f"--runroot={CACHE}/images-run", "--storage-driver=overlay"]
# Stands in for python:3.11-slim-bookworm.
_BASE = "localhost/gymfleet-test-base:1"
_TRUSTED_ROOTS = Path("/etc/ssl/certs/ca-certificates.crt")


def _run(*command):
    result = subprocess.run(command, capture_output=True, text=True)
    with (LOGS / "images.log").open("a") as log:
        log.write(result.stdout + result.stderr)
    assert result.returncode == 0, f"{command}\n{result.stdout[-2000:]}\n{result.stderr[-4000:]}"


def _exists(image):
    return subprocess.run([*_BUILDAH, "inspect", "--type=image", image], capture_output=True).returncode == 0


def _build(image, context, *options):
    # Mounted, so that pip trusts what this machine trusts and the image keeps its own roots.
    trust = f"--volume={_TRUSTED_ROOTS}:{_TRUSTED_ROOTS}:ro"
    _run(*_BUILDAH, "build", "--isolation=chroot", "--pull-never", trust, f"--tag={image}", *options, context)


def _build_from_scratch(image, instructions, fill):
    if _exists(image):
        return
    context = CACHE / "context"
    shutil.rmtree(context, ignore_errors=True)
    context.mkdir()
    fill(context)
    (context / "Dockerfile").write_text(f"FROM scratch\n{instructions}\n")
    _build(image, context)
    shutil.rmtree(context)


def build_all(images_by_target):
    """Returns the names of all the images that a node needs."""
    packages = "--include=ca-certificates,python-is-python3,python3-venv"
    _build_from_scratch(
        _BASE,
        "ADD debian.tar /",
        lambda context: _run("mmdebstrap", "--variant=apt", packages, "bookworm", context / "debian.tar"),
    )
    _build_from_scratch(
        PAUSE_IMAGE,
        'COPY catatonit /\nENTRYPOINT ["/catatonit", "-P"]',
        lambda context: shutil.copy(shutil.which("catatonit"), context),
    )
    for target, image in images_by_target.items():
        _build(image, ROOT, "--layers", f"--target={target}", f"--build-arg=BASE={_BASE}")
    return [PAUSE_IMAGE, *images_by_target.values()]


def build_unity():
    """This machine's micromamba stands in for its makers' image."""
    micromamba, image = "localhost/gymfleet-test-micromamba:1", "localhost/gymfleet-unity:test"
    _build_from_scratch(
        micromamba, "COPY micromamba /bin/", lambda context: shutil.copy(shutil.which("micromamba"), context)
    )
    arguments = [f"--build-arg=BASE={_BASE}", f"--build-arg=MICROMAMBA={micromamba}"]
    _build(image, ROOT, "--layers", "--target=unity", *arguments)
    return image


def build_benchmarks(hub):
    """A worker image with the benchmarks that the default one lacks. LIBERO's assets come from `hub`."""
    # The build of torch that this machine's pip picks, which may spare the image CUDA.
    wheels, image = CACHE / "torch", "localhost/gymfleet-benchmarks:test"
    torch = f"torch=={importlib.metadata.version('torch').partition('+')[0]}"
    _run(sys.executable, "-m", "pip", "download", "--no-deps", f"--dest={wheels}", torch)
    arguments = {
        "BASE": _BASE,
        "EXTRAS": "libero,pusht,aloha",
        "TORCH": f"--find-links=/wheels {torch}",
        "HF_ENDPOINT": hub,
    }
    options = [f"--build-arg={name}={value}" for name, value in arguments.items()]
    _build(image, ROOT, "--layers", "--target=worker", f"--volume={wheels}:/wheels:ro", *options)
    return image


def id_of(image):
    command = [*_BUILDAH, "images", "--quiet", "--no-trunc", image]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def export(image, archive):
    archive.unlink(missing_ok=True)
    _run(*_BUILDAH, "push", "--quiet", image, f"docker-archive:{archive}:{image}")
