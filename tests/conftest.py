import contextlib
import json
import shutil
import tempfile
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from ascendsim import load
from ascendsim.matrix.running import builtin_cells, run_cells
from ascendsim.replay.options import Options
from ascendsim.replay.running import replay
from ascendsim.sim.processes.servers import ServerPool
from ascendsim.targets.cache import Cache
from ascendsim.targets.target import resolve

settings.register_profile("ci", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
settings.load_profile("ci")

pytest_plugins = ["pytester"]

_WARM_TARGETS = 3


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Importing a target costs more than most tests, so those of one target run together, in one worker.

    The largest groups go first, and the quick tests without a group go last. So both workers end at the same time.
    """
    for item in items:
        if marker := item.get_closest_marker("target"):
            item.add_marker(pytest.mark.xdist_group(marker.kwargs.get("group", marker.args[0])))
    groups = {item: getattr(item.get_closest_marker("xdist_group"), "args", ()) for item in items}
    sizes = Counter(filter(None, groups.values()))
    items.sort(key=lambda item: (-sizes[groups[item]], groups[item]))


@pytest.fixture(scope="session", autouse=True)
def _on_their_own(tmp_path_factory):
    """The tests do not see a warm server that the developer has started, and ask no hub."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_RUNTIME_DIR", str(tmp_path_factory.mktemp("runtime")))
        patch.setenv("HF_HUB_OFFLINE", "1")
        yield


@pytest.fixture(scope="session")
def servers_for():
    pools = {}

    def servers_for(target):
        pools[target] = pools.pop(target, None) or ServerPool()
        if len(pools) > _WARM_TARGETS:
            pools.pop(next(iter(pools))).__exit__()
        return pools[target]

    yield servers_for
    for pool in pools.values():
        pool.__exit__()


@pytest.fixture
def target(request):
    return request.node.get_closest_marker("target").args[0]


@pytest.fixture
def play(target, servers_for):
    """Replays a scenario on the release that the test is marked with, or on the copy `on`."""

    def play(scenario, *overrides, on=None, **options):
        name = str(on or target)
        return replay(load(scenario, overrides=overrides), Options(name, **options), servers_for(name))

    return play


@pytest.fixture
def run(play, write):
    """Replays a scenario that is given as data."""
    return lambda scenario, *overrides, **options: play(write(json.dumps(scenario)), *overrides, **options)


@pytest.fixture
def cells(target, servers_for):
    """Runs the cells of the built-in matrix that match a pattern, and gives their reports by name."""

    def cells(*patterns, recipes=None, overrides=(), runner="light", jobs=1):
        options, servers = Options(target, runner=runner), servers_for(target)
        chosen = builtin_cells(recipes, overrides, patterns, options, servers)
        return {report.name: report for report in run_cells(chosen, options, servers, jobs)}

    return cells


@pytest.fixture(scope="session")
def copy_of(tmp_path_factory):
    """A checkout that holds a release's files."""

    def copy_of(release):
        return shutil.copytree(resolve(release, None, Cache()).ascend.root, tmp_path_factory.mktemp("tree") / "copy")

    return copy_of


@pytest.fixture
def write(tmp_path):
    def write(content, name="scenario.yaml"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def scratch():
    """For TMPDIR. A longer path would not be used."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield Path(folder)


@pytest.fixture
def simulation():
    from in_process import Simulation

    with contextlib.closing(Simulation()) as simulation:
        yield simulation
