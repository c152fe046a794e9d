"""How requests and copies end when the other side fails."""

import io
import json
import os
import socket
import subprocess
import tarfile

import pytest

from gymfleet.client.kube import api
from gymfleet.errors import FleetError


def test_a_request_to_a_silent_server_ends(tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        cluster = {"server": f"http://127.0.0.1:{silent.getsockname()[1]}"}
        config = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c"}}],
            "clusters": [{"name": "c", "cluster": cluster}],
        }
        (tmp_path / "config").write_text(json.dumps(config))
        monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
        monkeypatch.setattr(api, "_REQUEST_SECONDS", 0.1)
        with pytest.raises(FleetError, match=r"could not list RolloutJobs in team .*timed out"):
            api.KubeJob(api.api_client(), "team", "job")


@pytest.fixture
def names_from(tmp_path, monkeypatch):
    """Lists the archive that a shell script writes in kubectl's place."""
    (tmp_path / "kubectl").write_text(f'#!/bin/sh\ncd "{tmp_path}"\neval "$2"\n')
    (tmp_path / "kubectl").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    with tarfile.open(tmp_path / "whole.tar", "w") as archive:
        member = tarfile.TarInfo("a")
        member.size = 50_000
        archive.addfile(member, io.BytesIO(bytes(member.size)))

    def read(script):
        with (
            api.piped_kubectl("team", [script], "it", stdout=subprocess.PIPE) as copy,
            tarfile.open(fileobj=copy.stdout, mode="r|") as archive,
        ):
            return archive.getnames()

    return read


def test_a_whole_archive_gets_through(names_from):
    assert names_from("cat whole.tar") == ["a"]


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("echo forbidden >&2; exit 1", "forbidden"),
        ("cat whole.tar; echo unreadable >&2; exit 2", "unreadable"),
        ("head -c 20000 whole.tar", "unexpected end of data"),
    ],
)
def test_a_copy_that_fails_or_is_cut_short_is_an_error(names_from, script, cause):
    with pytest.raises(FleetError, match=f"could not copy it: {cause}"):
        names_from(script)
