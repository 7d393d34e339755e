"""The scenarios of docs/findings.md do what the page says, on each release that they name."""

from pathlib import Path

import pytest
from outcomes import errors

from ascendsim import load

DOCS = Path(__file__).parents[2] / "docs"
FILES = sorted(DOCS.glob("findings/*.yaml"))
CASES = [
    pytest.param(file, checks, id=f"{file.stem}-{release}", marks=pytest.mark.target(release))
    for file in FILES
    for release, checks in load(file).expect.items()
]


def test_each_is_on_the_page():
    page = (DOCS / "findings.md").read_text()
    assert [file for file in FILES if f"(findings/{file.name})" in page] == FILES != []


@pytest.mark.releases
@pytest.mark.parametrize(("file", "checks"), CASES)
def test_it_replays(play, file, checks):
    report = play(file)
    assert (sorted(set(errors(report))), report.unsupported) == (sorted(checks), [])
