import json
from types import SimpleNamespace

from gymfleet.remote import fetch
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
    pod = fetch._reader_pod(SimpleNamespace(name="job", job=job, spec=job.spec, status=status))["spec"]
    assert (pod["nodeSelector"], pod["tolerations"]) == ({"pool": "b", "zone": "a"}, [{"key": "a"}])
    assert pod["imagePullSecrets"] == [{"name": "a"}, {"name": "b"}]


def test_the_later_of_the_drivers_summary_and_the_statuss_is_kept(tmp_path):
    path = tmp_path / "summary.json"
    for on_the_volume, kept in ((7, 7), (3, 5)):
        path.write_text(json.dumps({"episodes": on_the_volume}))
        fetch._write_result(Status(collect=Summary(episodes=5)), path)
        assert json.loads(path.read_text())["episodes"] == kept
