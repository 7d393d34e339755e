"""`ascendsim fuzz` without a scenario, as a user runs it."""

import json

import pytest
from command import ascendsim
from outcomes import edit

from ascendsim.search.corpus import FILE, Corpus
from ascendsim.targets.catalog import DEFAULT_TARGET

pytestmark = [pytest.mark.target(DEFAULT_TARGET, group="exploring"), pytest.mark.releases]


@pytest.fixture
def search(tmp_path):
    Corpus().save(tmp_path / FILE)

    def search(*flags):
        files = "--corpus", tmp_path, "--out", tmp_path / "out", "--json", tmp_path / "r.json"
        result = ascendsim("fuzz", "--jobs", 1, *files, *flags)
        assert result.returncode in (0, 1), result.stdout + result.stderr
        return json.loads((tmp_path / "r.json").read_text()), Corpus.load(tmp_path / FILE)

    return search


def test_a_second_search_goes_on_from_the_first(search, tmp_path):
    report, first = search("--seeds", 1, "--coverage", tmp_path / "lcov.info")
    assert (report["verdict"], list(first.entries)) == ("pass", ["usual"])
    assert "SF:vllm_ascend/worker/worker.py" in (tmp_path / "lcov.info").read_text()
    _, second = search("--seeds", 1)
    assert (second.runs, len(second.entries), second.reached > first.reached) == (2, 2, True)


def test_a_failure_is_saved_as_a_scenario_that_replays(search, copy_of, target, tmp_path):
    start = "    def init_device(self):\n"
    edit((copy := copy_of(target)) / "vllm_ascend/worker/worker.py", start, f"{start}        self.no_such_thing\n")
    report, _ = search("--seeds", 1, "--target", copy, "--markdown", tmp_path / "r.md")
    [failure] = report["failures"]
    assert "no_such_thing" in ascendsim("run", failure["scenario"]).stdout
    assert "no_such_thing" in (tmp_path / "r.md").read_text()
