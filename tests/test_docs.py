"""The manual names only what the code has."""

import dataclasses
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import ascendsim.checks.behaviour
import ascendsim.checks.budget
import ascendsim.checks.slo
import ascendsim.preflight.script_checks  # noqa: F401
from ascendsim.findings import Details

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
ARCHITECTURE = (ROOT / "docs/architecture.md").read_text()


def test_each_step_of_the_walk_names_what_its_file_defines():
    walk = ARCHITECTURE.partition("\n1. ")[2].partition("\n## ")[0]
    names = re.findall(r"`([^`]+)`", walk)
    assert len(names) > 30
    source = ""
    for name in names:
        if name.endswith(".py"):
            source = (ROOT / "ascendsim" / name).read_text()
        else:
            assert re.search(rf"\b_?{name}\b", source), name


def test_every_other_name_in_the_architecture_is_in_the_code():
    files = [file for folder in ("ascendsim", "backend") for file in (ROOT / folder).rglob("*.py")]
    source = "".join(file.read_text() for file in files)
    for name in re.findall(r"`([\w./]+)`", re.sub(r"(?s)```.*?```", "", ARCHITECTURE)):
        assert (ROOT / "ascendsim" / name).exists() or (ROOT / name).exists() or re.search(rf"\b{name}\b", source), name


def test_the_architecture_shows_each_folder_and_no_other():
    tables = ARCHITECTURE.partition("\n## Folders")[2].partition("\n## ")[0]
    shown = set(re.findall(r"`(?!\.|tests|ascendsim)([\w/]+)/`", tables))
    package = ROOT / "ascendsim"
    assert shown == {str(file.parent.relative_to(package)) for file in package.glob("*/**/__init__.py")}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for path, _, anchor in (link.partition("#") for link in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text())):
        file = page.parent / path if path else page
        assert file.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", file.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], anchor


def kinds(base=Details):
    return [each for kind in base.__subclasses__() for each in (kind, *kinds(kind)) if each.code]


def test_each_code_is_listed_with_the_fields_of_its_details():
    rows = re.findall(r"(?m)^\| `([\w-]+)` \| `([\w-]+)` \|[^|]+\|(.*)\|$", (ROOT / "docs/checks.md").read_text())
    listed = [(check, code, re.findall(r"`(\w+)`", fields)) for check, code, fields in rows]
    assert sorted(listed) == sorted(
        (kind.check, kind.code, [field.name for field in dataclasses.fields(kind)]) for kind in kinds()
    )


@pytest.mark.skipif(not shutil.which("actionlint"), reason="It needs actionlint, which conda-forge has.")
def test_the_workflow_passes_actionlint():
    [workflow] = re.findall(r"(?s)```yaml\n(name: .*?)```", (ROOT / "docs/ci.md").read_text())
    for text, code in ((workflow, 0), (workflow.replace("github.sha", "github.nothing"), 1)):
        assert subprocess.run(["actionlint", "-"], input=text, text=True).returncode == code
