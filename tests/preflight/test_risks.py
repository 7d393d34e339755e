"""In a check, a race on bookkeeping is a risk. A race on KV stays an error."""

from dataclasses import replace

import pytest

from ascendsim import events
from ascendsim.checks.race import RaceCheck
from ascendsim.preflight import alternatives
from ascendsim.preflight.advice import advised
from ascendsim.replay.options import Options
from ascendsim.replay.preparing import blank_report

PINNED = events.Memory("pinned memory with 64 bytes")

_COPIES = {"host-read": "a copy to the host"}


def races(*kinds, memory=PINNED):
    check = RaceCheck()
    for line, kind in enumerate(kinds):
        copy = events.Touch(
            _COPIES.get(kind, "a copy to the device"), kind == "host-read", f"vllm_ascend/runner.py:{line}"
        )
        host = events.Touch("the host", kind != "host-read", f"vllm_ascend/table{line}.py:1")
        check.on(events.RaceFound(0, "server", "worker0", kind, copy, host, memory))
    return list(check.findings())


@pytest.fixture
def made(plan):
    return plan("vllm serve qwen3-tiny")


def checked(made, findings):
    return advised(replace(blank_report(made.scenario, Options()), findings=findings), made)


@pytest.mark.parametrize(
    ("findings", "verdict", "qualifier"),
    [
        ([], "pass", ""),
        (races("host-write", "host-write", "host-write"), "pass", ", with 1 risk"),
        (races("host-write", "host-read"), "pass", ", with 2 risks"),
        (races("streams", "freed", "streams", memory=events.Memory("")), "pass", ", with 1 risk"),
        (races("streams", memory=events.STAGED_KV), "fail", ""),
        (races("streams", memory=events.Memory("the KV cache of a layer", "kv-cache")), "fail", ""),
        (races("transfer", memory=events.Memory("")), "fail", ""),
        (races("host-write", memory=events.PINNED_KV), "fail", ""),
        (races("transfer", memory=events.Memory("the KV cache of a layer", "kv-cache")), "fail", ""),
    ],
)
def test_the_headline_counts_each_cause_once(made, findings, verdict, qualifier):
    assert {each.severity for each in findings} <= {"error"}
    report = checked(made, findings)
    assert (report.verdict, report.qualifier) == (verdict, qualifier)


@pytest.mark.parametrize(("remaining", "words"), [([], "avoids it"), (races("host-write"), "does not help")])
def test_a_risk_names_the_flag_that_was_tried(made, monkeypatch, remaining, words):
    def judge(trial, options, servers):
        assert trial.scenario.instances["server"].args["no-async-scheduling"]
        return checked(trial, remaining), trial

    monkeypatch.setattr(alternatives, "judge", judge)
    report = alternatives.with_alternatives(checked(made, races("host-write")), made, Options(), None)
    assert f"We tried --no-async-scheduling, and that {words}." in report.findings[0].remedy


@pytest.mark.parametrize(("is_draft", "verdict"), [(True, "pass"), (False, "fail")])
def test_a_drafters_late_write_over_a_pull_is_a_risk(made, is_draft, verdict):
    kernel = events.Touch("a kernel", True, "vllm_ascend/attention.py:1", is_draft)
    pull = events.Touch("a transfer", True, "vllm_ascend/connector.py:1")
    check, cache = RaceCheck(), events.Memory("the KV cache of a layer", "kv-cache")
    check.on(events.RaceFound(0, "server", "worker0", "transfer", kernel, pull, cache, groups_share_pages=True))
    [finding] = check.findings()
    assert (finding.severity, checked(made, [finding]).verdict) == ("error", verdict)
