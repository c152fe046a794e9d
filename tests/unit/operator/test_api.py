import asyncio

import pytest

from gymfleet_operator.api import Api, ApiError

METADATA = {"namespace": "team", "name": "job", "uid": "0123", "resourceVersion": "7"}
JOB_PATH = "/apis/gymfleet.dev/v1alpha1/namespaces/team/rolloutjobs/job"


class Answering(Api):
    """Answers every request with one status."""

    def __init__(self, status):
        self.status, self.requests = status, []

    async def _request(self, *request):
        self.requests.append(request)
        if self.status != 200:
            raise ApiError(self.status, "")
        return {}


@pytest.mark.parametrize(("status", "stored"), [(200, True), (404, False), (409, False)])
def test_a_job_that_has_changed_or_gone_is_no_error(status, stored):
    api = Answering(status)
    assert asyncio.run(api.write_status({"metadata": METADATA}, {"phase": "Running"})) is stored
    asyncio.run(api.delete("RolloutJob", METADATA))
    options = {"propagationPolicy": "Background", "preconditions": {"uid": "0123", "resourceVersion": "7"}}
    assert api.requests == [
        ("PUT", f"{JOB_PATH}/status", {"metadata": METADATA, "status": {"phase": "Running"}}),
        ("DELETE", JOB_PATH, options),
    ]


def test_only_404_means_that_something_is_not_there():
    assert asyncio.run(Answering(404).get("Pod", "team", "a")) is None
    assert [asyncio.run(Answering(status).serves_jobs()) for status in (200, 404)] == [True, False]
    with pytest.raises(ApiError):
        asyncio.run(Answering(429).get("Pod", "team", "a"))
