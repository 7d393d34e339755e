"""This module finds the tests that a change adds or edits, and runs tests on the target and on its base."""

import ast
import io
import re
import tarfile
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from ascendsim.errors import AscendsimError
from ascendsim.findings import Gap
from ascendsim.programs.preparing import settings_of
from ascendsim.programs.suite import Suite
from ascendsim.programs.terminal import Silence
from ascendsim.replay.options import Options
from ascendsim.report.suite import TestResult
from ascendsim.search.branches import Source, functions_in
from ascendsim.sim.processes.servers import ServerPool
from ascendsim.targets import commits
from ascendsim.targets.target import Target

_NEEDED = ("tests", "tools", "examples", "pyproject.toml", "pytest.ini", "conftest.py")
_MOCKED = "tests/ut/"  # These bring mocks of the device, and upstream's own CI runs them on a CPU.


def folder_with_tests(target: Target, scratch: Path) -> Path | None:
    """Return a folder that has the target's `tests`. Those of a commit are copied out of git."""
    if (target.ascend.root / "tests").is_dir():
        return target.ascend.root
    if not (target.commit and commits.split(target.name)):
        return None
    repository, revision = target.commit
    if "tests" not in (present := commits.lines(repository, "ls-tree", "--name-only", revision, "--", *_NEEDED)):
        return None
    folder = Path(tempfile.mkdtemp(dir=scratch))
    with tarfile.open(fileobj=io.BytesIO(commits.git(repository, "archive", revision, "--", *present))) as archive:
        archive.extractall(folder, (each for each in archive if each.isfile()), filter="data")
    return folder


def edited_tests(own: Path, base: Path) -> Iterator[str]:
    """Yield the id of each test function that is new, or that differs from the base's."""
    new, old = Source(own), Source(base)
    for file in sorted(own.glob("tests/**/test_*.py")):
        name = str(file.relative_to(own))
        if name.startswith(_MOCKED) or ((base / name).is_file() and (base / name).read_bytes() == file.read_bytes()):
            continue
        before = {each: ast.dump(function) for each, function in functions_in(old.tree(name))}
        for each, function in functions_in(new.tree(name)):
            if re.fullmatch(r"(Test\w*\.)*test\w*", each) and before.get(each) != ast.dump(function):
                yield f"{name}::{each.replace('.', '::')}"


def is_in(folder: Path, test: str) -> bool:
    file, *names = test.partition("[")[0].split("::")
    return ".".join(names) in dict(functions_in(Source(folder).tree(file)))


def device_for(test: str) -> str:
    """Return the device on which upstream's CI runs a test."""
    if "310p" in test:
        return "310p3"
    return "910b3" if "one_card" in test else "a3"


def run_tests(
    tests: Sequence[str], folder: Path, options: Options, base: str | None, servers: ServerPool, end_s: float
) -> Iterator[TestResult]:
    """Yield a result for each case. No case begins after `end_s` of the monotonic clock."""
    by_device = defaultdict(list)
    for test in tests:
        by_device[device_for(test)].append(test)
    for device, own in by_device.items():
        settings = settings_of([f"device={device}"], scale="cut")
        suite = Suite([*own, "-p", "no:cacheprovider"], settings, options, base, None, Silence(), str(folder), end_s)
        try:
            yield from suite.judge(servers).tests
        except AscendsimError as error:
            gap = Gap(f"these tests: {error.problem}", remedy="`ascendsim pytest` shows why.")
            yield TestResult(id=own[0], outcome="unsupported", reason=gap.statement, unsupported=[gap])
