"""Builds the site as `make docs` does, which checks every link and anchor inside the repository."""

import re
import subprocess
import sys

import pytest

import gymfleet
from tests.support.paths import ROOT


def build(source, site):
    options = ["--quiet", "--fail-on-warning", "--no-color", f"--conf-dir={ROOT / 'docs'}"]
    return subprocess.run(
        [sys.executable, "-m", "sphinx", *options, source, site], capture_output=True, text=True
    )


@pytest.mark.slow
def test_the_site_builds_without_a_warning_and_documents_every_public_name(tmp_path):
    result = build(ROOT, tmp_path)
    assert result.returncode == 0, result.stderr

    assert 'href="docs/tutorial.html"' in (tmp_path / "index.html").read_text()
    assert "gymfleet.Fleet" in (tmp_path / "searchindex.js").read_text()
    documented = set(re.findall(r'id="gymfleet\.([\w.]+)"', (tmp_path / "docs/api.html").read_text()))
    public = {name for name in dir(gymfleet) if not name.startswith("_")}
    public |= {f"external.{name}" for name in gymfleet.external.__all__}
    assert public - documented == set()


@pytest.mark.slow
def test_each_kind_of_broken_link_fails_the_build(tmp_path):
    pages = {
        "README.md": """# Home
[fine](docs/page.md#a-heading) [a](docs/gone-page.md) [b](#gone-here) ![c](gone-picture.png)
## Documentation

### Guides
| [Page](docs/page.md) |
| [Changes](CHANGELOG.md) |
""",
        "CHANGELOG.md": "# Changes\n[d](docs/page.md#gone-there)\n",
        "docs/page.md": "# Page\n## A heading\n[fine](../README.md) [e](../examples/gone-file.yaml)\n",
        "docs/gone-unlisted.md": "# The README does not list this page\n",
    }
    (tmp_path / "source/docs").mkdir(parents=True)
    for name, text in pages.items():
        (tmp_path / "source" / name).write_text(text)

    result = build(tmp_path / "source", tmp_path / "site")

    assert result.returncode == 1
    complaints = [line for line in result.stderr.splitlines() if "WARNING" in line]
    found = sorted(re.findall(r"gone-(\w+)|$", line)[0] for line in complaints)
    assert found == ["file", "here", "page", "picture", "there", "unlisted"], result.stderr
