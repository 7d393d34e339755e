"""A worker is a pytest that runs some tests of one file. It tells the coordinator where each begins and ends."""

import io
import json
from collections.abc import Generator, Sequence
from dataclasses import replace
from typing import Any

import pytest

from ascendsim.guest.eventloop import loop
from ascendsim.guest.npu.device import npu
from ascendsim.guest.program import made_up, patches
from ascendsim.guest.program.testing import session
from ascendsim.protocol import services
from ascendsim.protocol.programs import OwnResult


class _Worker:
    """This plugin runs the given tests in their order, and writes nothing."""

    def __init__(self, file: str, tests: Sequence[str]) -> None:
        self._file, self._tests = file, tests
        self._result = OwnResult("passed")
        self._noted_by: dict[object, set[tuple[made_up.How, str]]] = {}  # A fixture's value may serve several tests.
        self._has_made_up_values = False

    @pytest.hookimpl(tryfirst=True)
    def pytest_cmdline_main(self, config: Any) -> None:
        config.args, config.option.pyargs = [self._file], False
        config.workerinput = {"workerid": "ascendsim"}  # With it, pytest's own plugins write no files, as under xdist.
        vars(config.option).update(maxfail=0, lf=False, failedfirst=False, stepwise=False, basetemp=None)
        self._config = config

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        self._config.get_terminal_writer()._file = io.StringIO()

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(self, items: list[Any]) -> Generator[None, None, None]:
        yield
        by_id = {item.nodeid: item for item in items}
        items[:] = (by_id[test] for test in self._tests if test in by_id)
        self._has_made_up_values = npu.has_made_up_values  # The file's own globals may hold some.

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: Any) -> Generator[None, Any, Any]:
        report = yield
        if report.failed:  # The controller has collected this file with the target, so this is the base.
            for test in self._tests:
                loop.call(services.Tests.begin, test)
                loop.call(services.Tests.end, OwnResult("failed", session.failure_of(report.call)))
        return report

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._result = OwnResult("passed")
        made_up.forget()
        patches.patched.clear()
        npu.has_made_up_values = self._has_made_up_values
        loop.call(services.Tests.begin, nodeid)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None, Any, Any]:
        try:
            return (yield)
        finally:
            self._noted_by[fixturedef] = set(made_up.noted)
            self._has_made_up_values |= npu.has_made_up_values and fixturedef.scope != "function"

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: Any) -> Generator[None, None, None]:
        try:
            yield
        finally:
            for fixture in vars(getattr(item, "_request", item)).get("_fixture_defs", {}).values():
                for how, what in sorted(self._noted_by.get(fixture, ())):
                    made_up.note(how, what)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self) -> None:
        loop.call(services.Tests.call)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: Any, call: Any) -> Generator[None, Any, Any]:
        with made_up.unwatched():  # pytest's own description of a failure is no use of a value.
            report = yield
            failure = session.failure_of(call, item) if report.failed or hasattr(report, "wasxfail") else None
        if report.failed and self._result.outcome != "failed":
            self._result = replace(self._result, outcome="failed", failure=failure)
        elif report.skipped:
            reason = getattr(report, "wasxfail", None) or (
                report.longrepr[2] if isinstance(report.longrepr, tuple) else ""
            )
            self._result = replace(self._result, outcome="skipped", reason=reason.removeprefix("Skipped: "))
        return report

    def pytest_runtest_logreport(self, report: Any) -> None:
        data = self._config.hook.pytest_report_to_serializable(config=self._config, report=report)
        self._result = replace(self._result, reports=[*self._result.reports, json.loads(json.dumps(data, default=str))])

    def pytest_runtest_logfinish(self) -> None:
        loop.call(services.Tests.end, self._result)


def main(words: Sequence[str], file: str, tests: Sequence[str]) -> None:
    session.run_pytest(words, _Worker(file, tests))
