import json

import pytest
from command import ascendsim
from hypothesis import given
from hypothesis import strategies as st

from ascendsim.preflight.culprits import MOST_RUNS, fewest

NAMES = list("abcdefgh")


@given(st.sampled_from(NAMES))
def test_one_culprit_is_found_in_few_runs(culprit):
    runs = []
    assert fewest(NAMES, lambda names: runs.append(names) or culprit in names) == [culprit]
    assert len(runs) <= MOST_RUNS


@pytest.mark.parametrize("helps", [lambda names: False, lambda names: {"a", "h"} <= {*names}])
def test_nothing_is_blamed_without_a_small_set_that_helps(helps):
    assert fewest(NAMES, helps) == ()


@pytest.mark.releases
@pytest.mark.target("0.26.0rc1", group="culprits")
def test_a_stale_variable_is_blamed_on_its_own_line(write, target, tmp_path):
    script = write("export OMP_NUM_THREADS=1\nexport VLLM_VERSION=0.11.0\nvllm serve qwen3-tiny\n", "s.sh")
    assert ascendsim("check", script, "--target", target, "--json", tmp_path / "r.json").returncode == 1
    first = json.loads((tmp_path / "r.json").read_text())["findings"][0]
    assert (first["script"], first["is_tried"]) == (f"{script}:2", True)
    assert first["remedy"].startswith("Remove or change VLLM_VERSION.")
