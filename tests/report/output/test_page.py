import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from ascendsim import load
from ascendsim.checks.crash import InstanceCrashed
from ascendsim.findings import Finding
from ascendsim.replay.options import Options
from ascendsim.replay.preparing import blank_report
from ascendsim.report.matrix import combine
from ascendsim.report.output.files import ReportFiles
from ascendsim.report.output.terminal import as_text
from ascendsim.report.report import SocketRow
from ascendsim.targets.catalog import DEFAULT_TARGET
from ascendsim.timing.bubble import bubble

MARKUP = "</pre></svg><img src=x onerror=alert(1)><script>document.title=1</script>[bold]&amp;"


@pytest.fixture(scope="module")
def browser():
    program = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        pytest.skip("no chromium is on PATH")
    quiet = ["--disable-background-networking", "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=quiet)


@pytest.fixture
def files(tmp_path):
    return ReportFiles(None, None, html=tmp_path / "page.html")


@pytest.fixture
def show(browser, files):
    def show(report):
        files.write(report)
        page, requests = browser.new_page(offline=True), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(files.html.as_uri())
        assert requests == [files.html.as_uri()]
        assert page.locator("h2").first.inner_text() == "Findings"
        return page

    return show


def test_markup_stays_text(show):
    report = replace(
        blank_report(load("single"), Options()),
        scenario=MARKUP,
        findings=[Finding.at(0, MARKUP, InstanceCrashed(MARKUP + "\x1b[2J"), MARKUP)],
        sockets=[SocketRow(MARKUP, MARKUP, "REQ", "connect", MARKUP, 1)],
    )
    page = show(report)
    assert page.locator("img, script").count() == 0
    assert MARKUP in page.locator("article pre").first.inner_text()
    assert (MARKUP in as_text(report), "\x1b" in as_text(report)) == (True, False)


@pytest.mark.target(DEFAULT_TARGET)
def test_a_failed_runs_messages_end_at_the_fault(show, files, play):
    recorded = Options().recorded(files)
    skipping = "mocks.transfer=own_mocks:SkipsASegment"
    report = play("pd-mooncake", skipping, runner="light", watch=recorded.watch, observers=recorded.observers)
    assert report.digest == play("pd-mooncake", skipping, runner="light").digest
    page = show(report)
    labels = page.get_by_role("img", name="The messages of request").locator("text").all_text_contents()
    assert (labels[-1], any(label.startswith("pull") for label in labels)) == ("wrong-kv", True)
    assert page.get_by_role("img", name="The cluster").locator(".wire").count() == 1
    assert page.get_by_role("img", name="Time to first token").locator("circle").count() == 8


@pytest.mark.target(DEFAULT_TARGET)
def test_a_story_is_marked_in_the_diagram_and_fits_a_laptop_and_a_phone(show, files, play):
    recorded = Options().recorded(files)
    scenario = Path(__file__).parents[3] / "docs/findings/late-transfer.yaml"
    report = play(scenario, runner="light", watch=recorded.watch, observers=recorded.observers)
    page, story = show(report), report.findings[0].story
    for width in (1366, 390):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.locator("ol.story li").count() == len(story)
        assert f"1. {story[0].what[:20]}" in page.get_by_role("img", name="The messages of request").text_content()


@pytest.mark.target(DEFAULT_TARGET)
def test_the_marked_bubble_is_as_wide_as_the_reported_one(show, files, target, servers_for):
    report = bubble(load("decode-bubble"), Options(target, runner="light").recorded(files), None, servers_for(target))
    page = show(report)
    idle, busy = (
        sum(page.locator(f"rect.{kind}").evaluate_all("all => all.map(each => each.width.baseVal.value)"))
        for kind in ("bubble", "busy")
    )
    assert idle / (idle + busy) == pytest.approx(report.per_step["bubble_share"], abs=0.05)


@pytest.mark.target(DEFAULT_TARGET)
def test_a_cell_of_the_grid_opens_its_finding(show, cells):
    page = show(combine("matrix", list(cells("MooncakeHybridConnector").values()), None, strict=False))
    assert page.locator("details article:visible").count() == 0
    page.locator("table a.fail").click()
    assert page.locator("details article:visible").count() > 0
