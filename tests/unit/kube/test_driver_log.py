from types import SimpleNamespace as Object

from gymfleet.client.kube.driver_log import DriverLog


class Job:
    """One running driver. As the kubelet does, it takes `sinceTime` in whole seconds."""

    namespace = "team"

    def __init__(self):
        self.text, self.ended = b"", False

    def pods(self, role):
        container = Object(name="driver", state=Object(running=True, terminated=self.ended))
        return [
            Object(
                metadata=Object(name="a", deletion_timestamp=None),
                status=Object(container_statuses=[container]),
            )
        ]

    def get(self, path, headers):
        since = path.partition("sinceTime=")[2].rstrip("Z").encode()
        return b"".join(line for line in self.text.splitlines(keepends=True) if line >= since)


def test_each_line_comes_once_also_if_lines_are_equal_late_or_unfinished():
    job, log, got = Job(), DriverLog(), []
    for piece in [
        b"2030-01-01T00:00:01.100000000Z same\n" * 2,
        b"2030-01-01T00:00:01.100000000Z same\n2030-01-01T00:00:05.000000000Z hal",
        b"f\n",
        b"2030-01-01T00:00:04.999000000Z late\n",
        b"",
    ]:
        job.text += piece
        got += log.new_lines(job)
    assert got == [b"same", b"same", b"same", b"half", b"late"]
    job.text, job.ended = job.text + b"2030-01-01T00:00:06.000000000Z last", True
    assert (list(log.new_lines(job)), list(log.new_lines(job))) == ([b"last"], [])
