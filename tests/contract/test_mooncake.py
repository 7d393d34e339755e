import os

import pytest
import runtime
from mooncake_cases import CASES
from mooncake_worlds import VirtualWorld

from ascendsim.targets.cache import Cache
from ascendsim_backend.mooncake_wheel import ensure_mooncake


@pytest.mark.target("mooncake")
@pytest.mark.parametrize("name", CASES)
def test_the_virtual_mooncake_does_what_the_real_one_does(name, monkeypatch):
    wheel = ensure_mooncake(Cache())
    paths = os.pathsep.join(filter(None, (os.environ.get("PYTHONPATH"), str(wheel.folder))))
    env = os.environ | {"PYTHONPATH": paths, "LD_LIBRARY_PATH": str(wheel.libraries)}
    real = runtime.script("mooncake_worlds.py", env, wheel.master, name)
    assert dict(CASES[name](VirtualWorld(monkeypatch))) == real
