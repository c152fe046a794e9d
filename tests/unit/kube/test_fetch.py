import io
import json
import tarfile

import pytest

from gymfleet.client.kube import fetch
from gymfleet.client.kube.fetch import extract
from gymfleet.spec.helper_pods import helper_pod_spec
from gymfleet.spec.status import Pinned, Status, Summary
from tests.support.jobs import make_job


def template(**spec):
    return {"podTemplate": {"spec": spec}}


def test_the_reader_is_placed_by_the_charts_defaults_and_the_jobs_template():
    charts = template(
        nodeSelector={"pool": "a", "zone": "a"}, tolerations=[{"key": "a"}], imagePullSecrets=[{"name": "a"}]
    )
    own = template(
        nodeSelector={"pool": "b"}, imagePullSecrets=[{"name": "b"}], securityContext={"fsGroup": None}
    )
    job = make_job(collect={"episodes": 1, **own}, output={"claimName": "data"})
    pod = helper_pod_spec(Pinned(image="w", job_defaults={"driver": charts}), "driver", job.spec.work, {}, [])
    assert (pod["nodeSelector"], pod["tolerations"]) == ({"pool": "b", "zone": "a"}, [{"key": "a"}])
    assert pod["imagePullSecrets"] == [{"name": "a"}, {"name": "b"}]
    assert ("fsGroup" in pod["securityContext"], pod["securityContext"]["runAsUser"]) == (False, 1000)


def test_the_later_of_the_drivers_summary_and_the_statuss_is_kept(tmp_path):
    path = tmp_path / "summary.json"
    for on_the_volume, kept in ((7, 7), (3, 5)):
        path.write_text(json.dumps({"episodes": on_the_volume}))
        fetch._write_result(Status(collect=Summary(episodes=5)), path)
        assert json.loads(path.read_text())["episodes"] == kept


def test_results_by_task_that_did_not_fit_into_the_status_come_from_the_volume(tmp_path):
    own = {"episodes": 5, "tasks": {"reach": {"episodes": 5}}, "warnings": []}
    (path := tmp_path / "summary.json").write_text(json.dumps(own))
    fetch._write_result(Status(collect=Summary(episodes=5, warnings=["too many"])), path)
    assert json.loads(path.read_text()).items() >= own.items()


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
    unpack(folder, "./a", tarfile.DIRTYPE)
    assert (folder / "a").stat().st_mode == folder.stat().st_mode
    unpack(folder, "./a/file", tarfile.REGTYPE)
    unpack(folder, "./a/latest", tarfile.SYMTYPE, "file")
    assert (folder / "a/latest").resolve() == folder / "a/file"
    for member in [("../b", tarfile.REGTYPE), ("b", tarfile.SYMTYPE, ".."), ("b", tarfile.FIFOTYPE)]:
        with pytest.raises(tarfile.TarError):
            unpack(folder, *member)
    assert [path.name for path in (*tmp_path.iterdir(), *folder.iterdir())] == ["out", "a"]
