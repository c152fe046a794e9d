import json
import re
import subprocess
import sys
import tomllib

import pytest
import yaml

import gymfleet
from gymfleet.simulator.benchmarks import __main__ as benchmarks
from gymfleet.spec import crd, reference
from tests.support.paths import ROOT


@pytest.mark.parametrize(
    ("path", "render"),
    [
        ("crds/rolloutjobs.yaml", crd.render),
        ("charts/gymfleet/files/rolloutjobs.yaml", crd.render),
        ("src/gymfleet/spec/benchmarks.json", benchmarks.render),
        ("docs/reference.md", reference.render),
    ],
)
def test_generated_files_are_current(path, render):
    assert (ROOT / path).read_text() == render(), "run `make generate`"


def test_crd_leaves_room_in_the_annotation_that_kubectl_apply_writes():
    assert len(json.dumps(crd.definition())) < 256 * 1024 / 2


def test_crd_has_no_keyword_of_a_newer_json_schema():
    assert not re.findall(
        r'"(?:const|propertyNames)": |"exclusiveM\w+": (?!true)', json.dumps(crd.definition())
    )


def test_every_field_is_described():
    def undescribed(schema, path):
        for name, field in schema.get("properties", {}).items():
            if not field.get("description"):
                yield f"{path}.{name}"
            yield from undescribed(field.get("items", field), f"{path}.{name}")

    properties = crd.definition()["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]
    assert [path for part in ("spec", "status") for path in undescribed(properties[part], part)] == []


def test_versions_agree():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    chart = yaml.safe_load((ROOT / "charts/gymfleet/Chart.yaml").read_text())
    assert project["version"] == chart["appVersion"] == chart["version"] == gymfleet.__version__


def test_importing_the_package_loads_nothing_heavy():
    code = "import sys, gymfleet; print(sorted({'ray', 'numpy', 'gymnasium', 'pydantic'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


@pytest.mark.parametrize("name", [name for name in dir(gymfleet) if name != "__version__"])
def test_public_names_resolve(name):
    assert getattr(gymfleet, name).__name__ == name


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_links_in_docs_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
