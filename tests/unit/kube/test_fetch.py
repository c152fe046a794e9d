import io
import json
import tarfile
from types import SimpleNamespace

import pytest

from gymfleet.kube import fetch
from gymfleet.kube.fetch import extract
from gymfleet.spec.status import Pinned, Status, Summary
from tests.support.jobs import make_job


def template(**spec):
    return {"podTemplate": {"spec": spec}}


def test_the_reader_is_placed_by_the_charts_defaults_and_the_jobs_template():
    charts = template(
        nodeSelector={"pool": "a", "zone": "a"}, tolerations=[{"key": "a"}], imagePullSecrets=[{"name": "a"}]
    )
    own = template(nodeSelector={"pool": "b"}, imagePullSecrets=[{"name": "b"}])
    job = make_job(collect={"episodes": 1, **own}, output={"claimName": "data"})
    status = Status(pinned=Pinned(image="w", job_defaults={"driver": charts}))
    pod = fetch._reader_pod(
        SimpleNamespace(name="job", job=job, spec=job.spec, status=status, output_claim="data")
    )["spec"]
    assert (pod["nodeSelector"], pod["tolerations"]) == ({"pool": "b", "zone": "a"}, [{"key": "a"}])
    assert pod["imagePullSecrets"] == [{"name": "a"}, {"name": "b"}]


def test_the_later_of_the_drivers_summary_and_the_statuss_is_kept(tmp_path):
    path = tmp_path / "summary.json"
    for on_the_volume, kept in ((7, 7), (3, 5)):
        path.write_text(json.dumps({"episodes": on_the_volume}))
        fetch._write_result(Status(collect=Summary(episodes=5)), path)
        assert json.loads(path.read_text())["episodes"] == kept


def unpack(folder, name, kind, link=""):
    member, stream = tarfile.TarInfo(name), io.BytesIO()
    member.type, member.linkname = kind, link
    with tarfile.open(fileobj=stream, mode="w") as archive:
        archive.addfile(member)
    with tarfile.open(fileobj=io.BytesIO(stream.getvalue()), mode="r|") as archive:
        extract(archive, archive.next(), folder)


@pytest.mark.parametrize("has_filter", [True, False])
def test_files_and_links_are_unpacked_inside_the_folder_alone(tmp_path, monkeypatch, has_filter):
    if not has_filter:
        monkeypatch.delattr(tarfile, "data_filter", raising=False)
    (folder := tmp_path / "out").mkdir()
    unpack(folder, "./a/file", tarfile.REGTYPE)
    unpack(folder, "./a/latest", tarfile.SYMTYPE, "file")
    assert (folder / "a/latest").resolve() == folder / "a/file"
    for member in [("../b", tarfile.REGTYPE), ("b", tarfile.SYMTYPE, ".."), ("b", tarfile.FIFOTYPE)]:
        with pytest.raises(tarfile.TarError):
            unpack(folder, *member)
    assert [path.name for path in (*tmp_path.iterdir(), *folder.iterdir())] == ["out", "a"]
