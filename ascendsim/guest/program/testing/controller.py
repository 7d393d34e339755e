"""The controller is the pytest that selects the tests and writes the output. It runs none of them, as under xdist."""

from collections.abc import Generator, Sequence
from typing import Any

import pytest

from ascendsim.guest.eventloop import loop
from ascendsim.guest.program.testing import session
from ascendsim.protocol import services
from ascendsim.protocol.programs import OwnResult, Shown

_LETTERS = {"undecided": "u", "unsupported": "U", "known": "k"}  # pytest and its JUnit count these as skipped.
_PHASES = ("setup", "call", "teardown")


class _Controller:
    """This plugin has the tests run in simulations of their own, and gives their results to pytest's own reporters."""

    def pytest_configure(self, config: Any) -> None:
        self._config = config
        if config.option.usepdb or config.option.trace:
            raise pytest.UsageError("give --pdb to ascendsim, before the `--`, or put breakpoint() into the test")

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: Any) -> Generator[None, Any, Any]:
        report = yield
        if report.failed:
            result = OwnResult("failed", session.failure_of(report.call))
            shown = loop.call(services.Suite.not_collected, collector.nodeid, result)
            if shown.outcome in _LETTERS:
                report.outcome, report.longrepr = "skipped", (str(collector.path), 1, _skip_message(shown))
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: Any) -> bool | None:
        options = self._config.option
        if options.collectonly or (session.testsfailed and not options.continue_on_collection_errors):
            return None
        items = {item.nodeid: item for item in session.items}
        loop.call(services.Suite.run, [(str(item.path), item.nodeid) for item in items.values()])
        while shown := loop.call(services.Suite.next_result):
            self._show(items[shown.test], shown)
            if session.shouldfail:
                raise session.Failed(session.shouldfail)
            if session.shouldstop:
                raise session.Interrupted(session.shouldstop)
        return True

    def _show(self, item: Any, shown: Shown) -> None:
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        for report in self._reports(item, shown):
            item.ihook.pytest_runtest_logreport(report=report)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)

    def _reports(self, item: Any, shown: Shown) -> list[Any]:
        """Return pytest's own reports if it agrees with us. Otherwise the outcome is ours, and stands in the call."""
        load = self._config.hook.pytest_report_from_serializable
        own = [load(config=self._config, data=data) for data in shown.reports]
        for report in own:
            report.location = item.location
            if isinstance(report.longrepr, list):
                report.longrepr = tuple(report.longrepr)
        if not shown.details:
            return own
        reports = [pytest.TestReport(item.nodeid, item.location, {}, "passed", None, when) for when in _PHASES]  # type: ignore[arg-type]
        call = reports[1]
        call.duration, call.sections = shown.seconds, own[-1].sections if own else []
        if shown.outcome in _LETTERS:
            call.outcome, call.longrepr = "skipped", (str(item.path), (item.location[1] or 0) + 1, _skip_message(shown))
            vars(call)["ascendsim"] = shown.outcome
        else:
            failures = (each.longreprtext for each in own if each.failed)
            call.outcome, call.longrepr = "failed", "\n\n".join(dict.fromkeys([shown.reason, shown.details, *failures]))
        return reports

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: Any) -> tuple[str, str, tuple[str, dict[str, bool]]] | None:
        if outcome := vars(report).get("ascendsim"):
            return outcome, _LETTERS[outcome], (outcome.upper(), {"yellow": True})
        return None


def _skip_message(shown: Shown) -> str:
    return f"{shown.outcome}: {shown.reason}"


def main(words: Sequence[str]) -> None:
    session.run_pytest(words, _Controller())
