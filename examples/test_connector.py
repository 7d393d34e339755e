"""These tests hold a KV connector to its promises, with the events of simulated runs. Run them with pytest.

To test your own connector, name your own scenario. docs/events.md lists the events.
"""

import ascendsim


def run(*overrides: str) -> ascendsim.Report:
    return ascendsim.run(ascendsim.load("pd-mooncake", overrides=["workload.requests=1", *overrides]), runner="light")


def first(report: ascendsim.Report, kind: str, instance: str) -> float:
    return next(each.time_s for each in report.events if (each.kind, each.instance) == (kind, instance))


def test_prefill_keeps_its_blocks_until_a_slow_pull_has_ended() -> None:
    report = run("faults=[{kind: transfer-delay, nth: 1, seconds: 5}]")
    assert report.verdict == "pass", report.findings
    pulled_s = first(report, "transfer-ended", "decode")
    assert pulled_s > first(report, "transfer-started", "decode") + 5
    assert first(report, "blocks-freed", "prefill") > pulled_s
