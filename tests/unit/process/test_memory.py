import pytest

from gymfleet.process.memory import find_budget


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
