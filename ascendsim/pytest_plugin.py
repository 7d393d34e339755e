"""This module collects scenario files as tests, one for each cell of their matrix.

pytest loads this wherever ascendsim is installed, so it imports the rest only once it has met a scenario.
"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from ascendsim.errors import AscendsimError
from ascendsim.files.sniffing import has_instances

if TYPE_CHECKING:
    from ascendsim.matrix.cells import Cell
    from ascendsim.report.report import Report
    from ascendsim.sim.processes.servers import ServerPool

_SERVERS: "pytest.StashKey[ServerPool]" = pytest.StashKey()
_SNIFFED_BYTES = 1 << 20


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("ascendsim")
    group.addoption("--ascendsim-target", metavar="VERSION|PATH", help="The vllm-ascend that scenarios run.")
    group.addoption("--ascendsim-vllm", metavar="VERSION|PATH", help="The vLLM for a checkout.")
    group.addoption("--ascendsim-backend", default="sim", metavar="NAME", help="The backend that scenarios run on.")
    group.addoption("--ascendsim-host-network", action="store_true", help="Real servers get no network namespace.")
    group.addoption("--ascendsim-runner", choices=["real", "light"], help="By default, each scenario's own.")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "ascendsim: a scenario file, or a cell of one")


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if file_path.suffix not in (".yaml", ".yml"):
        return None
    with file_path.open("rb") as stream:
        is_scenario = has_instances(stream.read(_SNIFFED_BYTES))
    if is_scenario or file_path.stem.endswith(".scenario"):
        return ScenarioFile.from_parent(parent, path=file_path)
    return None


class ScenarioFile(pytest.File):
    """pytest collects this for each scenario file."""

    def collect(self) -> Iterator[pytest.Item]:
        from ascendsim.matrix.cells import own_cells
        from ascendsim.report.output.terminal import plain
        from ascendsim.scenario.loading import load

        try:
            cells = own_cells(load(self.path))
        except AscendsimError as error:
            raise self.CollectError(plain(str(error))) from None
        for cell in cells:
            yield CellItem.from_parent(self, name=plain(cell.name), cell=cell)


class CellItem(pytest.Item):
    """This test runs one scenario, and compares its findings with its `expect`."""

    def __init__(self, *, cell: "Cell", **others: Any) -> None:
        super().__init__(**others)
        self.cell = cell
        self.add_marker("ascendsim")

    def runtest(self) -> None:
        from ascendsim.replay.options import Options
        from ascendsim.replay.running import replay
        from ascendsim.report.output.terminal import plain
        from ascendsim.sim.processes.servers import ServerPool

        config = self.config
        if _SERVERS not in config.stash:
            config.stash[_SERVERS] = ServerPool()
            config.add_cleanup(config.stash[_SERVERS].__exit__)
        chosen = [config.getoption(f"ascendsim_{name}") for name in ("target", "vllm", "backend", "runner")]
        try:
            options = replace(Options(*chosen), host_network=config.getoption("ascendsim_host_network"))
            report = replay(self.cell.scenario, options, config.stash[_SERVERS])
        except AscendsimError as error:
            raise pytest.fail.Exception(plain(str(error)), pytrace=False) from None
        self._judge(report)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"{self.path.name}::{self.name}"

    def _judge(self, report: "Report") -> None:
        from ascendsim.report.output.junit import summary
        from ascendsim.report.output.terminal import as_text
        from ascendsim.targets.tree import parse_version

        expect, release = self.cell.scenario.expect, parse_version(report.target)
        listed = (checks for key, checks in expect.items() if release and parse_version(key) == release)
        expected = set[str](next(listed, expect.get("default", [])))
        if (report.backend, report.runner) != ("sim", "real"):
            expected -= {"race"}  # Nothing else looks for races.
        found = {finding.check for finding in report.findings if finding.severity == "error"}
        if self.cell.values:  # `expect` is shared by all the cells
            if report.verdict in ("refused", "unsupported"):
                pytest.skip(summary(report))
            expected &= found
        if found != expected or report.verdict == "unsupported":
            wanted = f"expected {', '.join(sorted(expected))} to fail" if expected else "expected it to pass"
            pytest.fail(f"{wanted}\n{as_text(report)}", pytrace=False)
