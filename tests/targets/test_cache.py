import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from ascendsim import AscendsimError
from ascendsim.targets.cache import Cache


def fill(folder, scratch):
    (folder / "whole").touch()


def test_an_interrupted_build_leaves_no_entry(tmp_path):
    def interrupted(folder, scratch):
        (folder / "half").touch()
        raise KeyboardInterrupt

    cache = Cache(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        cache.ensure("kind", "1", interrupted)
    assert cache.entries("kind") == []


def test_what_a_killed_build_left_is_swept(tmp_path, write):
    write("", "kind/.1.partial/entry/half")
    assert [path.name for path in Cache(tmp_path).ensure("kind", "1", fill).iterdir()] == ["whole"]


def test_two_runs_at_once_build_one_entry(tmp_path):
    builds = []

    def slow(folder, scratch):
        builds.append(folder)
        time.sleep(0.2)
        fill(folder, scratch)

    with ThreadPoolExecutor(2) as pool:
        whole = list(pool.map(lambda _: (Cache(tmp_path).ensure("kind", "1", slow) / "whole").exists(), "ab"))
    assert (whole, len(builds)) == ([True, True], 1)


def test_a_cache_that_cannot_be_written_says_how_to_move_it(write):
    with pytest.raises(AscendsimError, match="ASCENDSIM_CACHE"):
        Cache(write("", "file")).ensure("kind", "1", fill)
