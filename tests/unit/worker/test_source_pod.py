import hashlib
import io
import os
import socket
import tarfile
import threading
import urllib.request
from types import SimpleNamespace
from urllib.error import HTTPError

import pytest

from gymfleet.host import source
from gymfleet.spec import names


def test_a_folder_is_received_served_by_its_digest_alone_and_unpacked(tmp_path, monkeypatch):
    content, packed = os.urandom(3 * 10**6), io.BytesIO()
    (tmp_path / "weights").write_bytes(content)
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        archive.add(tmp_path / "weights", "weights")
    digest = hashlib.sha256(packed.getvalue()).hexdigest()
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    for folder in ("uploads", "source"):
        (tmp_path / folder).mkdir()
    monkeypatch.setattr(source, "_UPLOADS", tmp_path / "uploads")
    monkeypatch.setattr(names, "SOURCE_MOUNT", str(tmp_path / "source"))
    monkeypatch.setattr(names, "STATUS_PORT", port)
    monkeypatch.setenv(names.POD_IP_VARIABLE, "127.0.0.1")
    (stopped := threading.Event()).set()
    monkeypatch.setattr(source, "stop_on_signals", lambda: stopped)
    source.serve()

    def receive(data):
        monkeypatch.setattr("sys.stdin", SimpleNamespace(buffer=io.BytesIO(data)))
        source.receive(digest)

    def status(path):
        without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            return without_proxy.open(f"http://127.0.0.1:{port}/{path}").status
        except HTTPError as error:
            return error.code

    with pytest.raises(SystemExit, match="did not arrive whole"):
        receive(packed.getvalue()[:-1])
    assert (status("ready"), status(f"has/{digest}"), status(f"archive/{digest}")) == (200, 404, 404)
    receive(packed.getvalue())
    assert (status(f"has/{digest}"), status(f"archive/../uploads/{digest}")) == (200, 404)
    source.unpack(digest, f"http://127.0.0.1:{port}")
    assert (tmp_path / "source/weights").read_bytes() == content
