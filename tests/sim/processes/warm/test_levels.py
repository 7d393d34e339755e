"""The warm server frees what has not been used, and stays under its bound."""

import time
from types import SimpleNamespace

import pytest

from ascendsim.sim.processes.warm.levels import MOST_BYTES, UNUSED_S, Levels, _Level


@pytest.mark.parametrize(
    ("ages", "share", "kept"),
    [
        ([0.5, 0.2, 0], 0.2, [0, 1, 2]),
        ([1.5, 0.2, 0], 0.2, [1, 2]),
        ([3, 2, 1.5], 0.2, [2]),
        ([0.5, 0.2, 0], 0.3, [1, 2]),
        ([0.5, 0.2, 0], 0.9, [2]),
    ],
)
def test_old_levels_go_first_and_the_last_target_stays(tmp_path, ages, share, kept):
    closed = []

    def level(key, age, lower=None):
        server = SimpleNamespace(
            held_bytes=lambda: share * MOST_BYTES, close=lambda: closed.append(key), scratch=tmp_path / "x"
        )
        return _Level(key, server, {}, None, (), lower=lower, used_s=time.monotonic() - age * UNUSED_S)

    levels = Levels(tmp_path)
    levels._lowers = [level("libraries", ages[-1])]
    levels._uppers = [level(key, age, levels._lowers[0]) for key, age in enumerate(ages)]
    levels.tidy()
    assert ([each.key for each in levels._uppers], closed) == (kept, [key for key in range(3) if key not in kept])
