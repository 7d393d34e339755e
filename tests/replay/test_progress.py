import pytest

from ascendsim.launch.pace import Pace
from ascendsim.targets.catalog import DEFAULT_TARGET


@pytest.mark.parametrize(
    ("spent_s", "share", "words"),
    [(1, 0.5, ""), (10, 0, ""), (10, 1, ""), (10, 0.25, ", about 30 s left"), (60, 0.1, ", about 9 min left")],
)
def test_the_time_left_follows_from_the_pace_so_far(spent_s, share, words):
    assert Pace(iter([100, 100 + spent_s]).__next__).time_left(share) == words


@pytest.mark.target(DEFAULT_TARGET)
def test_a_run_shows_its_memory_and_then_how_far_each_phase_is(play):
    said = []
    play("pd-mooncake", runner="light", progress=said.append)
    starting = [line for line in said if line.startswith("Starting prefill, decode, in about ")]
    shares = [int(line.partition("GiB: ")[2].partition("%")[0]) for line in starting[1:]]
    assert starting[0].endswith(" GiB")
    assert (shares == sorted(shares), len(set(shares)) > 3, shares[-1]) == (True, True, 100)
    assert "Serving: 8 of 8 requests ended" in said
