import json
import os

import pytest
import runtime
from command import ascendsim


@pytest.mark.releases
@pytest.mark.target("0.26.0rc1", group="ray")
@pytest.mark.parametrize("command", ["fuzz single --seeds 4", "matrix --cell MooncakeHybridConnector --runner light"])
def test_a_ray_cluster_gives_the_same_results(target, tmp_path, command, monkeypatch):
    monkeypatch.chdir(tmp_path)
    words = [*command.split(), "--target", target, "--json"]
    assert runtime.script("with_ray.py", os.environ, *words, "ray") == ascendsim(*words, "local").returncode
    there, here = (json.loads((tmp_path / name).read_text()) for name in ("ray", "local"))
    assert there == here
