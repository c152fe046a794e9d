"""Sphinx settings for `make docs`.

The source folder is the repository's root, so that a relative link means the same as on GitHub. Any warning
fails the build, and a broken link or anchor is a warning.
"""

import re
import shutil
import sys
from pathlib import Path

from sphinx.ext.autodoc.mock import MockFinder
from sphinx.util import inspect

sys.path.insert(0, str(Path(__file__).parents[1] / "src"))
# For the whole build: with autodoc_mock_imports, Sphinx still imports the real module of a base class.
sys.meta_path.insert(0, MockFinder(["akro", "garage", "ray.rllib", "stable_baselines3", "torch"]))

project = "gymfleet"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/**"]
exclude_patterns = [".*", "build", "runs"]  # only so that they are not searched
myst_heading_anchors = 6
smartquotes = False

default_role = "code"
autodoc_inherit_docstrings = False
autodoc_member_order = "bysource"
autodoc_typehints = "none"  # they name internal types

html_theme = "furo"
html_title = project
html_copy_source = False
html_show_copyright = False


def add_sidebar(app, name, source):
    """Takes the sidebar from the README's tables of pages, so that there is one list to keep."""
    if name != root_doc:
        return
    documentation = source[0].partition("\n## Documentation\n")[2].partition("\n## ")[0]
    for group in documentation.split("\n### ")[1:]:
        caption = group.partition("\n")[0]
        pages = re.findall(r"^\| \[(.+?)\]\((.+?)\.md\)", group, re.MULTILINE)
        entries = "\n".join(f"{title} <{page}>" for title, page in pages)
        source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{entries}\n```\n"


def keep_colons(app, kind, name, value, options, lines):
    """napoleon reads an attribute's first line as `type: text`, so give it an empty comment there."""
    if kind in ("attribute", "data", "property") and lines:
        lines[:0] = ["..", ""]


def tidy_signature(app, kind, name, value, options, signature, returns):
    if kind == "class" and signature == "(*args, **kwargs)":  # that of a mocked base class
        own = inspect.signature(value.__init__, bound_method=True)
        signature = inspect.stringify_signature(own, show_annotation=False)
    return signature and (signature.replace("=Ellipsis", "=..."), returns)


def add_index(app, error):
    if not error and app.builder.name == "html":
        shutil.copy(app.outdir / f"{root_doc}.html", app.outdir / "index.html")


def setup(app):
    app.connect("source-read", add_sidebar)
    app.connect("autodoc-process-docstring", keep_colons, priority=100)
    app.connect("autodoc-process-signature", tidy_signature)
    app.connect("build-finished", add_index)
