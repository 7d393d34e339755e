import pytest
from launch_scripts import DECODE, HOST, PREFILL

from ascendsim.events import GapHit
from ascendsim.findings import Gap
from ascendsim.preflight import judging
from ascendsim.replay.options import Options
from ascendsim.report.report import Report


@pytest.mark.parametrize(
    ("process", "frontends", "verdict"),
    [
        ("frontend", ["real", "stand-in"], "pass"),
        ("", ["real", "stand-in"], "pass"),
        ("worker0", ["real"], "unsupported"),
        ("engine1.worker0", ["real"], "unsupported"),
    ],
)
def test_the_stand_in_is_tried_unless_the_gap_is_a_workers(plan, monkeypatch, process, frontends, verdict):
    tried = []

    def replay(scenario, options, servers):
        tried.append(scenario.frontend)
        facts = {"scenario": "s", "target": "t", "vllm": None, "backend": "sim", "runner": "real", "seed": 0}
        if scenario.frontend == "stand-in":
            return Report(verdict="pass", digest="", **facts)
        for observer in options.observers:
            observer(GapHit(0, None, "vllm/any.py:1", "a thing", process=process))
        return Report(verdict="unsupported", digest="", unsupported=[Gap("a thing")], **facts)

    monkeypatch.setattr(judging, "replay", replay)
    report = judging.judge(plan(HOST + PREFILL + DECODE), Options("0.26.0rc1"), None)[0]
    assert (tried, report.verdict) == (frontends, verdict)
    assert any("does not model a thing" in note for note in report.notes) == (verdict == "pass")
