"""A ConfigMap in a manifest's file serves as its source."""

import pytest

from gymfleet import ManifestError
from gymfleet.spec.load import load
from gymfleet.worker.source_watch import CodeFolder
from tests.support.manifest_cases import with_spec
from tests.support.paths import EXAMPLES


def loaded(tmp_path, contents, name="code"):
    config_map = f"apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: {name}}}\n{contents}\n"
    (path := tmp_path / "job.yaml").write_text(f"{config_map}---\n{with_spec('source: {configMap: code}')}")
    return load(path)


def test_text_and_binary_files(tmp_path):
    files = loaded(
        tmp_path, "data:\n  a.py: |\n    é\n  __init__.py:\nbinaryData: {b.bin: AP8=}"
    ).source_files
    assert files == {"a.py": "é\n".encode(), "__init__.py": b"", "b.bin": b"\0\xff"}


def test_the_example_holds_its_env():
    assert b"class Slide" in load(EXAMPLES / "own-env.yaml").source_files["slide.py"]


def test_a_config_map_of_another_name_is_pointed_out(tmp_path):
    with pytest.warns(UserWarning, match="configMap is code, and this file holds only kode"):
        assert loaded(tmp_path, "data: {a.py: x}", name="kode").source_files is None


@pytest.mark.parametrize(
    ("contents", "expected"),
    [
        ("data: {../a.py: x}", "for folders, use a claim"),
        ("data: {..: x}", "key holds only"),
        ("data: {a: 1}", "data.a: must be text"),
        ("data: [a]", "must be a map"),
        ("data: {a: x, a: z}", "a is given twice"),
        ("binaryData: {a: A}", "is not base64"),
    ],
)
def test_what_the_api_server_would_refuse(tmp_path, contents, expected):
    with pytest.raises(ManifestError, match=f"job.yaml:4: .*{expected}"):
        loaded(tmp_path, contents)


def test_a_folders_hash_follows_its_code_and_nothing_else(tmp_path):
    folder = CodeFolder(tmp_path)
    assert folder.hash() is None
    hashes = []
    for name in ("a.py", "package/b.py", "package/inner/c.so", "log.txt", ".git/d.py", "runs/one/e.py"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(name)
        hashes.append(folder.hash())
    (tmp_path / "a.py").write_text("changed")
    assert len({*hashes[:3], folder.hash()}) == 4
    assert set(hashes[2:]) == {hashes[2]}


def test_a_checkpoint_that_holds_code_does_not_change_the_hash(tmp_path):
    folder = CodeFolder(tmp_path, ["./step_*"])
    hashes = []
    for name in ("a.py", "step_100/model.py", "step_rules/b.py"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
        hashes.append(folder.hash())
    assert hashes[0] == hashes[1] != hashes[2]
