import json
import re
import runpy
from pathlib import Path

import pytest

import ascendsim
from ascendsim.protocol.messages import Watch
from ascendsim.replay.options import Options
from ascendsim.replay.running import replay
from ascendsim.report.output.files import ReportFiles
from ascendsim.targets.catalog import DEFAULT_TARGET

ROOT = Path(__file__).parents[3]
RUNS = {"kv-pool": "faults=[{kind: abort, request: 3}]", "pd-mooncake": "workload.shared_prefix_tokens=256"}
pytestmark = pytest.mark.target(DEFAULT_TARGET)


def listed_fields():
    rows = re.findall(r"(?m)^\| (`[^|]+) \|[^|]+\|([^|]*)\|$", (ROOT / "docs/events.md").read_text())
    return {kind: set(re.findall("`(.+?)`", fields)) for kinds, fields in rows for kind in re.findall("`(.+?)`", kinds)}


def test_the_file_has_the_kinds_and_the_fields_of_the_manual(play, tmp_path):
    seen, files = {}, ReportFiles(None, None, events=tmp_path / "events.jsonl")
    for scenario, override in RUNS.items():
        files.write(report := play(scenario, override, runner="light", watch=Watch(events=True)))
        events = list(map(json.loads, files.events.read_text().splitlines()))
        assert events == list(report.events) == sorted(events, key=lambda each: each["time_s"])
        seen |= {each["kind"]: each.keys() - {"kind", "time_s", "instance"} for each in events}
    assert seen == listed_fields()


def test_the_example_passes(monkeypatch, target, servers_for):
    def run(scenario, runner):  # This shares the import with the other tests.
        return replay(scenario, Options(target, runner=runner, watch=Watch(events=True)), servers_for(target))

    monkeypatch.setattr(ascendsim, "run", run)
    example = runpy.run_path(str(ROOT / "examples/test_connector.py"))
    assert example["test_prefill_keeps_its_blocks_until_a_slow_pull_has_ended"]() is None
