import shutil

import edited_checkout
import pytest
from command import ascendsim
from edited_checkout import FILES, content

from ascendsim.sim.processes.warm import client
from ascendsim.targets.catalog import DEFAULT_TARGET


@pytest.fixture(scope="session")
def _checkout(copy_of, tmp_path_factory):
    """A checkout, and the folder of a warm server that only the tests with this checkout see."""
    checkout, runtime = edited_checkout.prepare(copy_of(DEFAULT_TARGET)), tmp_path_factory.mktemp("warm")
    yield checkout, runtime
    assert ascendsim("warm", "--stop", XDG_RUNTIME_DIR=str(runtime)).returncode == 0


@pytest.fixture
def checkout(_checkout):
    checkout = _checkout[0]
    shutil.rmtree(checkout / "vllm_ascend/extra", ignore_errors=True)
    for kind, name in FILES.items():
        if (checkout / name).read_text() != content(kind, 0):
            (checkout / name).write_text(content(kind, 0))
    return checkout


@pytest.fixture
def kept_checkout(_checkout, checkout, monkeypatch):
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(_checkout[1]))
    started = ascendsim("warm", checkout)
    assert started.returncode == 0, started.stderr
    return checkout


@pytest.fixture
def own_runtime(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path))
    yield tmp_path
    client.stop()
