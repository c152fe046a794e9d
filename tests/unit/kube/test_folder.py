import io
import os
import subprocess
import tarfile

import pytest

from gymfleet import UsageError
from gymfleet.client.kube.folder import files_below, select


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())


def sent(folder, *left_out):
    return {entry.as_posix() for entry in select(folder, left_out).entries if not (folder / entry).is_dir()}


def test_it_leaves_out_what_git_would(tmp_path):
    subprocess.run(["git", "init", "--quiet", tmp_path], check=True)
    names = "a.log keep.log top.txt in/top.txt in/b.log in/c.bin in/deep/c.bin runs/y.py data/a data/b.py"
    write(tmp_path / "job", dict.fromkeys([*names.split(), "é b.py", "#hash", "private.key"], ""))
    rules = {
        ".gitignore": "*.log\n",
        ".git/info/exclude": "*.key\n",
        "job/.gitignore": "!keep.log\n/top.txt\nruns/\n!runs/y.py\n# note\n\\#hash\ndata/*\n!data/*.py\n",
        "job/in/.gitignore": "!b.log\n/c.bin\n",
    }
    write(tmp_path, rules)
    listing = ["git", "-c", "core.excludesFile=", "ls-files", "-z", "--others", "--exclude-standard"]
    of_git = subprocess.check_output(listing, cwd=tmp_path / "job", text=True).split("\0")[:-1]
    assert sent(tmp_path / "job") == set(of_git)
    assert {"keep.log", "in/b.log", "data/b.py"} < set(of_git)


def test_secrets_and_virtual_environments_stay_whatever_gitignore_says(tmp_path):
    never = [
        ".env",
        "in/.env",
        ".env.local",
        ".git/config",
        "v/pyvenv.cfg",
        "v/x.py",
        "__pycache__/a.pyc",
        "out/a",
    ]
    write(tmp_path, dict.fromkeys([*never, "env.py", ".envs/a"], "") | {".gitignore": "!.env\n!.git\n"})
    assert sent(tmp_path, tmp_path / "out") == {"env.py", ".envs/a", ".gitignore"}


def test_a_folder_that_its_repository_ignores_is_still_sent(tmp_path):
    write(tmp_path, {".git/HEAD": "", ".gitignore": "scratch/\n*.pem\n"})
    write(tmp_path / "scratch/job", {"a.py": "", "key.pem": ""})
    assert sent(tmp_path / "scratch/job") == {"a.py"}


@pytest.mark.parametrize(
    ("top", "own"),
    [
        ("*\n!*/\n!*.py", ""),
        ("job/**\n!job/*.py\n*.pem", ""),
        ("*.pem", "!keys/"),
        ("", "data/**\n!data/**/\n!data/**/*.xml"),
        ("/job/keys\n**/in/*.xml", "[ab].p?\n!/a.py"),
        ("", "/*\n!/data\ndata/in/\n{a,b}.py\na.py/"),
    ],
)
def test_negations_and_stars_mean_what_they_do_to_git_also_in_a_worktree(tmp_path, top, own):
    def git(*arguments, cwd=tmp_path):
        options = ["-c", "core.excludesFile=", "-c", "user.name=a", "-c", "user.email=a@example.invalid"]
        return subprocess.check_output(["git", *options, *arguments], cwd=cwd, text=True)

    git("init", "--quiet", "main")
    git("commit", "--quiet", "--allow-empty", "--no-gpg-sign", "--message=a", cwd=tmp_path / "main")
    git("worktree", "add", "--quiet", "../tree", cwd=tmp_path / "main")
    write(tmp_path, {"main/.git/info/exclude": "*.key", "tree/.gitignore": top, "tree/job/.gitignore": own})
    names = "a.py b.py a.pem a.key keys/k.pem keys/b.py data/a.xml data/in/b.xml data/in/c.bin"
    write(job := tmp_path / "tree/job", dict.fromkeys(names.split(), ""))
    assert sent(job) == set(git("ls-files", "--others", "--exclude-standard", cwd=job).split())


def test_large_files_are_found_through_links_and_without_secrets(tmp_path):
    write(tmp_path, {"real/a.pt": "", "large/.env": "", "large/.gitignore": "*"})
    (tmp_path / "large/weights").symlink_to("../real")
    assert files_below(tmp_path / "large").keys() == {"weights/a.pt", ".gitignore"}


@pytest.mark.parametrize("text", [b"\xef\xbb\xbfkey.pem\r\n", b"key.pem  \n", b"\nkey.pem"])
def test_a_gitignore_works_as_editors_save_it(tmp_path, text):
    write(tmp_path, {".gitignore": text, "key.pem": ""})
    assert sent(tmp_path) == {".gitignore"}


def test_a_gitignore_that_cannot_be_read_is_not_taken_for_an_empty_one(tmp_path):
    write(tmp_path, {".gitignore": "key.pem".encode("utf-16"), "key.pem": ""})
    with pytest.raises(UsageError, match="is not UTF-8"):
        select(tmp_path)


def test_links_stay_links_and_none_leads_out(tmp_path):
    write(tmp_path, {"job/assets/a.xml": "a", "elsewhere": "secret"})
    (tmp_path / "job/latest").symlink_to(tmp_path / "job/assets")
    select(tmp_path / "job").pack(file := io.BytesIO())
    with tarfile.open(fileobj=io.BytesIO(file.getvalue())) as archive:
        assert archive.getmember("latest").linkname == "assets"
    (tmp_path / "job/out").symlink_to("../elsewhere")
    with pytest.raises(UsageError, match="out is a link that leads out of the folder"):
        select(tmp_path / "job")


def test_too_much_is_refused_by_name_without_being_read(tmp_path):
    write(tmp_path, {"weights/a.pt": ""})
    os.truncate(tmp_path / "weights/a.pt", 200 * 10**6)
    assert select(tmp_path).size == 200 * 10**6
    write(tmp_path, {"a.py": "1"})
    with pytest.raises(UsageError, match=r"more than 200 MB, among them weights \(200 MB\).*spec.largeFiles"):
        select(tmp_path)


def test_the_digest_follows_contents_and_modes_but_not_times(tmp_path):
    def digest():
        return select(tmp_path).pack(io.BytesIO()).digest

    write(tmp_path, {"a": "1"})
    first = digest()
    os.utime(tmp_path / "a", (5, 5))
    assert digest() == first
    (tmp_path / "a").chmod(0o755)
    second = digest()
    write(tmp_path, {"a": "2"})
    assert len({first, second, digest()}) == 3
