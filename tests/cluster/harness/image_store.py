"""containerd's files with the images already unpacked, so that a node has them in seconds."""

import shutil
import subprocess

from tests.cluster.harness import images
from tests.cluster.harness.layout import CACHE, LOGS, SEARCH_PATH
from tests.support.waiting import wait_for

_STORE = CACHE / "unpacked"
_ROOT, _SOCKET, _IDS = _STORE / "root", _STORE / "containerd.sock", _STORE / "ids"
_SETTINGS = f"""
    version = 2
    root = "{_ROOT}"
    state = "{_STORE / "state"}"
    grpc.address = "{_SOCKET}"
    disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]
"""


def fill(names):
    """Unpacks those images, unless the store has their current builds."""
    ids = "".join(map(images.id_of, names))
    if _IDS.exists() and _IDS.read_text() == ids:
        return
    shutil.rmtree(_STORE, ignore_errors=True)
    _STORE.mkdir()
    (settings := _STORE / "containerd.toml").write_text(_SETTINGS)
    command = ["setpriv", "--pdeathsig=KILL", "containerd", f"--config={settings}"]
    with (LOGS / "unpacking.log").open("w") as log:
        daemon = subprocess.Popen(command, env={"PATH": SEARCH_PATH}, stdout=log, stderr=log)
    try:
        wait_for(_SOCKET.exists, (LOGS / "unpacking.log").read_text)
        for name in names:
            load(name, _SOCKET)
    finally:
        daemon.terminate()
        daemon.wait()
    _IDS.write_text(ids)


def load(image, socket):
    """Gives an image to the containerd that listens there."""
    archive = socket.with_name("image.tar")
    images.export(image, archive)
    command = ["ctr", f"--address={socket}", "--namespace=k8s.io", "images", "import", archive]
    subprocess.run(command, env={"PATH": SEARCH_PATH}, check=True)
    archive.unlink()


def copy_to(folder):
    """Layers never change, so nodes share their files. Each node needs databases of its own."""
    subprocess.run(["cp", "--archive", "--link", _ROOT, folder], check=True)
    for database in _ROOT.glob("*/*.db"):
        own = folder / database.relative_to(_ROOT)
        own.unlink()
        shutil.copy(database, own)
