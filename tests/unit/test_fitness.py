"""When an agent finds its worker unfit, and how much memory it has."""

import pytest

from gymfleet import Fault
from gymfleet.agent.record import Record
from gymfleet.host.memory import find_budget

NO_START = Fault(kind="exception", message="no licence", starting=True)


def test_pauses_grow_to_a_limit_and_faults_in_episodes_never_make_a_worker_unfit():
    starts, episodes = Record(), Record()
    assert [starts.failed(NO_START) for _ in range(10)] == [0, 0.25, 0.5, 1, 2, 4, 8, 16, 30, 30]
    assert max(episodes.failed(Fault(kind="crash", message="", running=1)) for _ in range(50)) == 1
    assert (starts.unfit, episodes.unfit) == (NO_START, None)
    assert episodes.failed(NO_START) == 0


def test_a_simulator_that_starts_and_then_keeps_dying_is_unfit():
    record = Record()
    for _ in range(5):
        record.started()
        assert record.unfit is None
        record.failed(Fault(kind="crash", message="idle"))
    record.started()
    assert record.unfit
    record.proved_itself()
    assert record.unfit is None


def test_a_worker_waits_longer_for_its_display_than_the_kubelet_does_to_restart_it():
    record, waited = Record(), 0
    record.started()
    while not record.unfit:
        waited += record.failed(Fault(kind="lost", message="", phase="build", starting=True))
    assert 20 < waited < 60


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/pods/a",
            "sys/fs/cgroup/pods/a/memory.max": "max",
            "sys/fs/cgroup/pods/memory.max": "1000",
            "sys/fs/cgroup/pods/memory.stat": "anon 600\nfile 300\nshmem 50",
        },
        {
            "proc/self/cgroup": "4:memory:/pods/a\n3:cpu,cpuacct:/pods/a",
            "sys/fs/cgroup/memory/memory.limit_in_bytes": "1000",
            "sys/fs/cgroup/memory/memory.stat": "total_cache 300\ntotal_rss 600\ntotal_shmem 50",
        },
    ],
    ids=["cgroup v2", "cgroup v1"],
)
def test_the_memory_budget_is_the_tightest_limit_and_leaves_the_file_cache_out(tmp_path, files):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    budget = find_budget(tmp_path)
    assert (budget.limit, budget.used()) == (1000, 650)
