"""The output alone leads to the function that has the fault."""

import io
import re
from pathlib import Path

import pytest
from outcomes import finding
from rich.console import Console

from ascendsim.findings import by_cause
from ascendsim.report.output.terminal import print_report

FINDINGS = Path(__file__).parents[2] / "docs/findings"
pytestmark = pytest.mark.target("0.35.0rc1")


def printed(report, **options):
    print_report(report, Console(file=(stream := io.StringIO()), color_system=None), **options)
    return stream.getvalue()


def test_wrong_kv_tells_who_freed_reused_and_wrote_the_block(play):
    report = play(FINDINGS / "late-transfer.yaml", runner="light")
    story = finding(report, "wrong-kv").story
    order = "pulls.*transfer-delay.*request 0 frees.*request 1 gets.*a transfer from prefill writes.*reads block"
    assert re.search(order, " ".join(each.what for each in story))
    assert [each.time_s for each in story] == sorted(each.time_s for each in story)
    brief, whole = printed(report), printed(report, details=True)
    assert "ret = self.engine.batch_transfer_sync_read(" in brief
    assert re.fullmatch(r"FAIL  .*late-transfer(.*\n){,45}FAIL: wrong-kv on decode\n", brief)
    assert [title in text for text in (brief, whole) for title in ("TTFT", "Address")] == [False, False, True, True]


def test_a_hang_tells_who_waits_and_who_holds_the_blocks(play):
    story = finding(play(FINDINGS / "full-prefill-hangs.yaml"), "hang").story
    assert {"request_finished", "update_connector_output"} <= {each.function for each in story}
    assert any("request 1 is still WAITING" in each.what for each in story)


@pytest.mark.releases
@pytest.mark.target("0.26.0rc1")
def test_a_leak_tells_who_got_the_blocks_and_the_fault_after_that(play):
    story = finding(play(FINDINGS / "pool-abort-leaks.yaml"), "leak").story
    assert re.search("never frees them.*the fault abort", " ".join(each.what for each in story))


@pytest.mark.releases
@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("hybrid-failed-pull", "in _handle_request"),
        ("hybrid-unequal-tp", "in _transfer_kv_cache"),
        ("layerwise-pipeline", "in register_kv_caches"),
        ("pool-abort-keeps-bad-blocks", "in _handle_invalid_blocks"),
        ("pool-poisoned", "in start_load_kv"),
        ("pool-zeroing-layerwise", "in wait_for_layer_load"),
        ("proxy-retry", "in _handle_request"),
        ("push-shared-prefix", "from push_worker.py:441 in start_load_kv"),
        ("recurrent-unequal-tp", "a call of index_copy_ writes block"),
        ("310p-input-race", "model_runner.py:1275"),
    ],
)
def test_the_output_passes_through_the_cause_that_the_page_gives(play, name, words):
    report = play(FINDINGS / f"{name}.yaml")
    assert words in printed(report)
    assert len(by_cause(report.findings)) <= 2
