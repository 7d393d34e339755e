import json

import pytest
from rich.console import Console

from ascendsim import AscendsimError, Report
from ascendsim.checks.crash import InstanceCrashed
from ascendsim.files.saving import check_writable, write_json
from ascendsim.findings import Finding
from ascendsim.report.output.terminal import columns, print_report
from ascendsim.report.report import SocketRow

REPORT = Report(
    verdict="fail",
    scenario="[red]s[/red]",
    target="0.12.0rc1",
    vllm="0.12.0",
    backend="sim",
    runner="real",
    seed=0,
    digest="d",
    findings=[Finding.at(10**7, "decode", InstanceCrashed("bad \x1b[2J text"), "a/b.py:78")],
    sockets=[SocketRow("prefill", "worker0", "ROUTER", "bind", "tcp://h:1", 4)],
    replay="ascendsim run s",
)


def test_the_terminal_shows_verdict_findings_sockets_and_replay_in_that_order_as_plain_text(capsys):
    print_report(REPORT, Console(force_terminal=False), details=True)
    text = capsys.readouterr().out
    places = [text.index(part) for part in ("FAIL  [red]s[/red]", r"\x1b[2J", "a/b.py:78", "tcp://h:1", "run s")]
    assert places == sorted(places)
    assert places[0] == 0
    assert "\x1b" not in text


def test_the_json_has_the_documented_fields(tmp_path):
    write_json(REPORT.to_dict(), tmp_path / "r.json")
    written = json.loads((tmp_path / "r.json").read_text())
    assert {"version", "verdict", "target", "backend", "seed", "digest", "metrics"} <= written.keys()
    assert {"check", "severity", "instance", "time_s", "message", "where"} <= written["findings"][0].keys()
    assert list(written["sockets"][0]) == ["instance", "process", "type", "mode", "address", "messages"]
    assert [path.name for path in tmp_path.iterdir()] == ["r.json"]


@pytest.mark.parametrize("name", [".", "missing/r.json"])
def test_a_place_that_cannot_be_written_is_refused_in_advance(tmp_path, name):
    with pytest.raises(AscendsimError):
        check_writable(tmp_path / name)


def test_columns_stay_aligned_with_chinese_names():
    assert columns([("预填充", "a"), ("decode", "b"), ("x", "c")]) == ["预填充  a", "decode  b", "x       c"]
